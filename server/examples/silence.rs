//! A process function that flags a device once it has been silent for a minute of event time.
//!
//! ```sh
//! cargo run --release --example silence
//! curl -d '{"device": "pump", "at": "2025-01-01T10:00:00Z"}' localhost:8081/v1/jobs/devices/events
//! curl -d '{"device": "fan", "at": "2025-01-01T10:01:30Z"}' localhost:8081/v1/jobs/devices/events
//! curl localhost:8081/v1/jobs/devices/states/health/keys/pump
//! ```

use std::process::ExitCode;

use qstate_server::{Context, EventTime, Job, Process, Sink, Source, States, Timer, ValueState};
use serde::{Deserialize, Serialize};

const PATIENCE_MS: i64 = 60_000;

#[derive(Serialize, Deserialize)]
struct Heartbeat {
    device: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Health {
    last_heard: i64,
    silent: bool,
}

#[derive(Clone)]
struct Watchdog {
    health: ValueState<Health>,
}

impl Watchdog {
    fn new(states: &mut States) -> Self {
        Self { health: states.declare("health").queryable().value() }
    }
}

impl Process<Heartbeat> for Watchdog {
    type Output = Health;

    fn on_event(&mut self, _: &Heartbeat, context: &mut Context<Health>) {
        let now = context.time();
        match self.health.get(context) {
            Some(known) if known.last_heard >= now => return,
            Some(known) => context.cancel_timer(Timer::EventTime(known.last_heard + PATIENCE_MS)),
            None => {}
        }
        context.set_timer(Timer::EventTime(now + PATIENCE_MS));
        self.health.set(context, &Health { last_heard: now, silent: false });
    }

    fn on_timer(&mut self, _: Timer, context: &mut Context<Health>) {
        let health = Health { last_heard: context.time() - PATIENCE_MS, silent: true };
        self.health.set(context, &health);
        context.emit(health);
    }
}

fn main() -> ExitCode {
    let mut job = Job::new("devices");
    job.source::<Heartbeat>(Source::http().event_time(EventTime::field("at")))
        .key_by(|heartbeat| heartbeat.device.clone())
        .process("watchdog", Watchdog::new)
        .sink(Sink::stdout());
    qstate_server::main_with(job)
}

#[test]
fn a_heartbeat_puts_the_alert_off() {
    let mut harness = qstate_server::Harness::new(Watchdog::new);
    let heartbeat = Heartbeat { device: "pump".to_owned() };
    harness.event("pump", &heartbeat, 0);
    harness.event("pump", &heartbeat, 30_000);

    harness.advance_watermark(89_999);
    assert_eq!(harness.take_output::<Health>(), []);
    harness.advance_watermark(90_000);
    assert_eq!(
        harness.take_output(),
        [("pump".to_owned(), Health { last_heard: 30_000, silent: true })]
    );
}
