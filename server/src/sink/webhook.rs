//! The `webhook` sink. It posts JSON arrays of messages, one request at a time, until each is answered
//! with a 2xx.
//!
//! No problem shows the URL's path, a header or the answer's body, any of which may hold a secret.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::health::TIMED_OUT;
use super::{Message, Origin, Sink, SinkError, Step};
use crate::endpoint::{Endpoint, cause_of};

const WAIT: Duration = Duration::from_secs(15);
const MAX_MESSAGES: usize = 500;
/// A request ends with the message that takes it past this.
const MAX_BYTES: usize = 512 << 10;
/// A longer answer is not read to its end, and costs its connection.
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Poster {
    spec: Endpoint,
    origin: Origin,
    connection: Option<(Runtime, Client, Url)>,
    /// How many of the messages that it is being given have been taken.
    taken: usize,
    /// It is halved whenever a request is too large for the receiver, and grows back by one with each
    /// that is taken.
    max_messages: usize,
}

impl Poster {
    pub fn new(spec: Endpoint, origin: Origin) -> Self {
        Self { spec, origin, connection: None, taken: 0, max_messages: MAX_MESSAGES }
    }

    fn post(&mut self, body: Vec<u8>) -> Result<StatusCode, SinkError> {
        let (runtime, client, url) = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let access = self.origin.access.as_ref();
                access.map_or(Ok(()), |it| self.spec.check_access(it)).map_err(SinkError::new)?;
                let (client, url) = self.spec.client(WAIT).map_err(SinkError::new)?;
                let runtime = Builder::new_current_thread().enable_all().build();
                none.insert((runtime.map_err(SinkError::new)?, client, url))
            }
        };
        let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let request = request
            .header("Qstate-Job", &self.origin.job)
            .header("Qstate-State", &self.origin.state);
        let exchange = async {
            let (mut answer, mut bytes) = (request.send().await?, 0);
            while bytes < MAX_ANSWER_BYTES
                && let Ok(Some(chunk)) = answer.chunk().await
            {
                bytes += chunk.len();
            }
            Ok(answer.status())
        };
        runtime.block_on(exchange).map_err(describe)
    }
}

impl Sink for Poster {
    fn send(&mut self, messages: &[Message], step: Step) -> Result<(), SinkError> {
        while self.taken < messages.len() {
            let (mut body, mut count) = (Vec::new(), 0);
            for message in messages[self.taken..].iter().take(self.max_messages) {
                body.push(if count == 0 { b'[' } else { b',' });
                message.write_json(self.origin.incarnation, &mut body);
                count += 1;
                if body.len() >= MAX_BYTES {
                    break;
                }
            }
            body.push(b']');
            step()?;
            // After a failure the authorities and the host's address are read again.
            match self.post(body).inspect_err(|_| self.connection = None)? {
                status if status.is_success() => {
                    self.taken += count;
                    self.max_messages = MAX_MESSAGES.min(self.max_messages + 1);
                }
                StatusCode::PAYLOAD_TOO_LARGE if count > 1 => self.max_messages = count / 2,
                status => return Err(SinkError::new(format!("it answers {status}"))),
            }
        }
        self.taken = 0;
        Ok(())
    }
}

/// Finds a variable that is not set, or authorities that cannot be read. It sends nothing.
pub fn probe(spec: &Endpoint) -> Result<(), SinkError> {
    spec.client(WAIT).map(drop).map_err(SinkError::new)
}

fn describe(error: reqwest::Error) -> SinkError {
    if error.is_timeout() { SinkError::new(TIMED_OUT) } else { SinkError::new(cause_of(error)) }
}
