//! Windows over the whole flights table, whose months come in the order 1, 10, 11, 12, 2 … 9.

use std::collections::BTreeMap;
use std::fs;

use jiff::Timestamp;
use qstate_proto::report::JobStatus;
use qstate_tests::Launch;
use serde_json::json;

use crate::fixtures::{outcomes, rfc3339};
use crate::flights::whole_table;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

const STATES: [(&str, &str, &str); 4] = [
    ("daily", "carrier", "type = 'tumbling', size = '1d'"),
    ("local", "carrier", "type = 'tumbling', size = '1d', zone = 'America/New_York'"),
    ("weekly", "carrier", "type = 'sliding', size = '7d', slide = '1d'"),
    ("sessions", "dest", "type = 'session', gap = '6h'"),
];

struct Flight<'a> {
    carrier: &'a str,
    dest: &'a str,
    time: i64,
    /// The midnight UTC of the date that the table itself gives, which is New York's.
    date: i64,
    delay: Option<i64>,
}

/// The delay of each flight, by key and then by the start and end of a window.
type Windows<'a> = BTreeMap<&'a str, BTreeMap<(i64, i64), Vec<Option<i64>>>>;

fn seconds(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

fn flights(table: &str) -> Vec<Flight<'_>> {
    let mut rows = table.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let [month, day, carrier, dest, time, delay] =
        ["month", "day", "carrier", "dest", "time_hour", "dep_delay"]
            .map(|name| header.iter().position(|column| *column == name).unwrap());
    rows.map(|row| Flight {
        carrier: row[carrier],
        dest: row[dest],
        time: seconds(row[time]),
        date: seconds(&format!("2013-{:0>2}-{:0>2}T00:00:00Z", row[month], row[day])),
        delay: row[delay].parse().ok(),
    })
    .collect()
}

fn by_carrier<'a, const N: usize>(
    flights: &[Flight<'a>],
    windows_of: impl Fn(&Flight) -> [(i64, i64); N],
) -> Windows<'a> {
    let mut windows = Windows::new();
    for flight in flights {
        let of_carrier = windows.entry(flight.carrier).or_default();
        for window in windows_of(flight) {
            of_carrier.entry(window).or_default().push(flight.delay);
        }
    }
    windows
}

/// `flights` must be in time order.
fn sessions<'a>(flights: &[Flight<'a>], gap: i64) -> Windows<'a> {
    let mut windows = Windows::new();
    for flight in flights {
        let sessions = windows.entry(flight.dest).or_default();
        let open = sessions.last_entry().filter(|last| flight.time < last.key().1);
        let ((start, _), mut delays) =
            open.map_or(((flight.time, 0), vec![]), |it| it.remove_entry());
        delays.push(flight.delay);
        sessions.insert((start, flight.time + gap), delays);
    }
    windows
}

#[test]
fn daily_sliding_and_session_windows_agree_with_an_independent_computation() {
    let path = whole_table();
    let mut job_file = format!(
        "name = 'flights'\npartitions = 3\n[source]\ntype = 'file'\npath = {path:?}\n\
         [time]\nfield = 'time_hour'\nmax_delay = '1h'\n"
    );
    for (name, key, window) in STATES {
        job_file += &format!(
            "[[state]]\nname = '{name}'\nkey = '{key}'\nwindow = {{ {window} }}\n\
             value = {{ flights = 'count(*)', delay = 'sum(dep_delay)' }}\n"
        );
    }
    // The log is small, so that late events meet windows that are already stored.
    let server = Launch::run().job(&job_file).flag("--max-log", "8MiB").start();

    let table = fs::read_to_string(path).unwrap();
    let mut flights = flights(&table);
    flights.sort_by_key(|flight| flight.time);
    let summer = seconds("2013-03-11T00:00:00Z")..=seconds("2013-11-03T00:00:00Z");
    let local_midnight = |date| date + if summer.contains(&date) { 4 * HOUR } else { 5 * HOUR };
    let midnight = |flight: &Flight| flight.time / DAY * DAY;
    let expected = [
        by_carrier(&flights, |it| [(midnight(it), midnight(it) + DAY)]),
        by_carrier(&flights, |it| [(local_midnight(it.date), local_midnight(it.date + DAY))]),
        by_carrier(&flights, |it| {
            [1, 2, 3, 4, 5, 6, 7]
                .map(|days| midnight(it) + days * DAY)
                .map(|end| (end - 7 * DAY, end))
        }),
        sessions(&flights, 6 * HOUR),
    ];

    let job = server.job("flights");
    let report = job.wait_until(JobStatus::Finished);
    for ((state, ..), expected) in STATES.into_iter().zip(expected) {
        assert_eq!(outcomes(&report, state), (336_776, 0, 0));
        for (key, expected) in expected {
            let entry = job.entry(state, key, "windows=10000").unwrap();
            let actual = entry["windows"].as_array().unwrap();
            assert_eq!(actual.len(), expected.len(), "{state} of {key}");
            for (actual, ((start, end), delays)) in actual.iter().zip(expected) {
                let delay = delays.iter().flatten().copied().reduce(|sum, delay| sum + delay);
                let value = json!({"flights": delays.len(), "delay": delay});
                assert_eq!(
                    json!(["start", "end", "value", "complete"].map(|member| &actual[member])),
                    json!([rfc3339(start), rfc3339(end), value, true]),
                    "{state} of {key}"
                );
            }
        }
    }
}
