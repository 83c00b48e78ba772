//! A network word count: it prints each one-second batch of the words sent to a socket.
//!
//! ```sh
//! cargo run --release --example word_count
//! echo 'to be or not to be' | nc 127.0.0.1 9999
//! ```

use std::process::ExitCode;
use std::time::Duration;

use qstate_server::{Fold, Job, Sink, Source, Window};

#[derive(serde::Deserialize)]
struct Text {
    line: String,
}

fn main() -> ExitCode {
    let address = std::env::var("WORDS_ADDRESS").unwrap_or_else(|_| "127.0.0.1:9999".to_owned());
    let mut job = Job::new("batches");
    job.source::<Text>(Source::listen(address).text())
        .flat_map(|text| text.line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>())
        .key_by(String::clone)
        .window(Window::tumbling(Duration::from_secs(1)).retain(Duration::from_secs(600)))
        .as_queryable_state("counts", Fold::new(0u64, |count, _| count + 1))
        .sink(Sink::stdout());
    qstate_server::main_with(job)
}
