//! Rust jobs that only tests need. `RUST_JOB` picks one, so that they are linked just once.

mod hoard;
mod shop;
mod wallet;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use qstate_server::{
    Context, EventTime, Fold, Job, Kafka, Last, Process, Reduce, Sink, Source, Timer, Window,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    account: String,
    amount: i64,
    /// Makes the fold of `balances` panic with this message, halfway through its change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    panic: Option<String>,
    /// Makes the fold of `balances` wait for this file, halfway through its change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wait_for: Option<PathBuf>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Balance {
    payments: u64,
    total: i64,
}

fn main() -> ExitCode {
    let job = match env::var("RUST_JOB").as_deref() {
        Ok("ledger") => ledger(Source::http()),
        Ok("ledger-from-file") => ledger(Source::file("payments.jsonl")),
        Ok("ledger-from-export") => {
            let table = Source::file("payments.txt").csv().encoding("windows-1250").decimal(',');
            ledger(table.quote(Some('\'')).escape('\\').skip_total_rows(true))
        }
        Ok("twin-states") => twin_states(),
        Ok("shop") => shop::job(),
        Ok("slow") => slow(),
        Ok("readings") => readings(),
        Ok("alarms") => alarms(),
        Ok("hoard") => hoard::job(),
        Ok("kafka") => kafka(),
        Ok("unmergeable") => unmergeable(),
        Ok("wallet") => wallet::job(&env::var("WALLET").unwrap_or_default()),
        other => panic!("RUST_JOB names no job: {other:?}"),
    };
    qstate_server::main_with(job)
}

fn ledger(source: Source) -> Job {
    let mut job = Job::new("ledger");
    let by_account = job.source::<Payment>(source).key_by(|payment| payment.account.clone());
    by_account.as_queryable_state(
        "balances",
        Fold::new(Balance::default(), |mut balance: Balance, payment: &Payment| {
            balance.payments += 1;
            if let Some(message) = &payment.panic {
                panic!("{message}");
            }
            if let Some(file) = &payment.wait_for {
                wait_for(file);
            }
            balance.total += payment.amount;
            balance
        }),
    );
    by_account.as_queryable_state(
        "amounts",
        Fold::new(Vec::new(), |mut amounts: Vec<i64>, payment: &Payment| {
            amounts.push(payment.amount);
            amounts
        }),
    );
    by_account.as_queryable_state("lastPayment", Last::new());
    job
}

/// Counts payments by account, and takes its time over each for as long as the file `slow` exists.
fn slow() -> Job {
    let mut job = Job::new("slow");
    job.partitions(2);
    let count = |count: u64, _: &Payment| {
        if Path::new("slow").exists() {
            thread::sleep(Duration::from_millis(100));
        }
        count + 1
    };
    job.source::<Payment>(Source::http())
        .key_by(|payment| payment.account.clone())
        .as_queryable_state("payments", Fold::new(0, count));
    job
}

fn twin_states() -> Job {
    let mut job = Job::new("twins");
    let by_account = job.source::<Payment>(Source::http()).key_by(|p| p.account.clone());
    by_account.as_queryable_state("castor", Last::new());
    by_account.as_queryable_state("castor", Last::new());
    job
}

#[derive(Serialize, Deserialize)]
struct Batch {
    sensor: String,
    values: Vec<i64>,
}

/// A sensor, and one of its values.
type Reading = (String, i64);

/// Every kind of step, and a state for every kind of window. It takes `at`, in milliseconds.
fn readings() -> Job {
    let mut job = Job::new("readings");
    let readings = job
        .source::<Batch>(Source::http().event_time(EventTime::field("at").format("epoch_ms")))
        .flat_map(|batch| {
            batch.values.iter().map(|value| (batch.sensor.clone(), *value)).collect::<Vec<_>>()
        })
        .filter(|(_, value)| *value >= 0)
        .map(|(sensor, value)| {
            (
                sensor.to_lowercase(),
                Some(*value).filter(|value| *value != 666_666).expect("an unlucky value"),
            )
        })
        .key_by(|(sensor, _)| sensor.clone());
    // Joining lists shows the order in which windows are merged.
    let list = || {
        Fold::new(Vec::new(), |list: Vec<i64>, (_, value): &Reading| [list, vec![*value]].concat())
            .merge(|earlier, later| [earlier, later].concat())
    };
    let second = Duration::from_secs(1);
    readings
        .as_queryable_state("total", Reduce::new(|(sensor, a): Reading, (_, b)| (sensor, a + b)));
    readings.window(Window::tumbling(second)).as_queryable_state("tumbling", list());
    readings.window(Window::sliding(2 * second, second)).as_queryable_state("sliding", list());
    readings.window(Window::session(second)).as_queryable_state("sessions", list());
    job
}

fn unmergeable() -> Job {
    let mut job = Job::new("unmergeable");
    job.source::<Batch>(Source::http())
        .key_by(|batch| batch.sensor.clone())
        .window(Window::session(Duration::from_secs(1)))
        .as_queryable_state("visits", Fold::new(0, |count, _| count + 1));
    job
}

/// What to do about a key's timers.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Order {
    key: String,
    /// Event times.
    set: Vec<i64>,
    cancel: Vec<i64>,
    /// Milliseconds of the clock.
    after: Vec<i64>,
}

/// Lists, in the state `trace`, each event and timer in the order that it is called for them.
#[derive(Clone)]
struct Alarms {
    trace: qstate_server::ListState<(String, i64)>,
}

impl Process<Order> for Alarms {
    type Output = i64;

    fn open(&mut self) {
        println!("open");
    }

    fn on_event(&mut self, order: &Order, context: &mut Context<i64>) {
        self.trace.push(context, &("event".to_owned(), context.time()));
        order.set.iter().for_each(|time| context.set_timer(Timer::EventTime(*time)));
        order.cancel.iter().for_each(|time| context.cancel_timer(Timer::EventTime(*time)));
        order
            .after
            .iter()
            .for_each(|delay| context.set_timer(Timer::ProcessingTime(context.clock() + delay)));
    }

    fn on_timer(&mut self, timer: Timer, context: &mut Context<i64>) {
        let kind = if matches!(timer, Timer::EventTime(_)) { "timer" } else { "clock" };
        self.trace.push(context, &(kind.to_owned(), context.time()));
        context.emit(context.time());
    }

    fn close(&mut self) {
        println!("close");
    }
}

fn alarms() -> Job {
    let mut job = Job::new("alarms");
    job.partitions(env::var("PARTITIONS").map_or(2, |count| count.parse().expect("a number")));
    job.source::<Order>(Source::http().event_time(
        EventTime::field("at").format("epoch_ms").max_delay(Duration::from_millis(20)),
    ))
    .key_by(|order| order.key.clone())
    .process("alarms", |states| Alarms { trace: states.declare("trace").queryable().list() })
    .sink(Sink::file("alarms.jsonl"));
    job
}

/// Blocks until `file` exists, having made `FILE.waiting` to tell the test so.
fn wait_for(file: &Path) {
    fs::write(file.with_extension("waiting"), "").expect("the working directory is writable");
    let give_up_at = Instant::now() + Duration::from_secs(300);
    while !file.exists() && Instant::now() < give_up_at {
        thread::sleep(Duration::from_millis(2));
    }
}

/// Sums amounts by the message's key, from the first topic in `TOPICS` into the second.
fn kafka() -> Job {
    #[derive(Serialize, Deserialize)]
    struct Transfer {
        #[serde(rename = "_key")]
        account: String,
        #[serde(default)]
        amount: i64,
    }

    let [brokers, topics] = ["KAFKA_BROKERS", "TOPICS"].map(|name| env::var(name).expect(name));
    let (input, output) = topics.split_once(' ').expect("two topics are named");
    let input = Kafka::new(&brokers, input).with_key();
    let input = match env::var("INPUT_OPTION").as_deref() {
        Ok("start_at_latest") => input.start_at_latest(),
        Ok("skip_data_loss") => input.skip_data_loss(),
        _ => input,
    };
    let mut job = Job::new("kafka");
    job.source::<Transfer>(Source::kafka(input))
        .key_by(|transfer| transfer.account.clone())
        .as_queryable_state("sums", Fold::new(0, |sum: i64, it: &Transfer| sum + it.amount))
        .sink(Sink::kafka(Kafka::new(&brokers, output).property("compression.type", "zstd")));
    job
}
