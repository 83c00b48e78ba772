//! A state that is backfilled under load, with kills, equals a twin that was there from the start.

use std::fs::File;
use std::io::Write;

use qstate_tests::{Background, Cluster, Launch, Server, Topic};

use super::*;
use crate::binary::objects::{Folder, node};

const HISTORY: u64 = 60_000;
const TOTALS: &str =
    "key = 'card'\nvalue = { n = 'count(*)', total = 'sum(amount)', most = 'max(amount)' }";

/// In a derived state `@` stands for the prefix of its family.
const SHAPES: [(&str, &str); 6] = [
    ("Plain", TOTALS),
    (
        "Tumbling",
        "key = 'card'\nvalue = 'sum(amount)'\nwindow = { type = 'tumbling', size = '1h' }",
    ),
    (
        "Sliding",
        "key = 'card'\nvalue = 'count(*)'\nwindow = { type = 'sliding', size = '2h', slide = '30m' }",
    ),
    ("Sessions", "key = 'card'\nvalue = 'count(*)'\nwindow = { type = 'session', gap = '200s' }"),
    ("Distinct", "key = 'card'\nvalue = 'count(DISTINCT id % 50)'"),
    (
        "Derived",
        "from = '@Plain'\nkey = 'CAST(total AS integer) % 5'\nvalue = { cards = 'count(*)', total = 'sum(total)' }",
    ),
];

/// These depend on the order of the records, which only a source of one split has.
const ORDERED_SHAPES: [(&str, &str); 4] = [
    (
        "Strict",
        "key = 'card'\nvalue = 'count(*)'\nwindow = { type = 'tumbling', size = '10m', allowed_lateness = '2m' }",
    ),
    (
        "Retained",
        "key = 'card'\nvalue = 'count(*)'\nwindow = { type = 'tumbling', size = '10m', retain = '3h' }",
    ),
    ("Once", "key = 'card'\nvalue = 'sum(amount)'\ndedup = { by = 'id', within = '1h' }"),
    ("Latest", "key = 'card'\nvalue = 'last_n(amount, 3)'"),
];

struct Twins {
    source: String,
    shapes: Vec<(&'static str, &'static str)>,
}

impl Twins {
    fn new(source: impl ToString, is_ordered: bool) -> Self {
        let ordered = ORDERED_SHAPES.into_iter().filter(|_| is_ordered);
        Self { source: source.to_string(), shapes: SHAPES.into_iter().chain(ordered).collect() }
    }

    fn job(&self, families: &[&str]) -> String {
        let state = |family: &str, (name, settings): &(&str, &str)| {
            format!(
                "name = '{family}{name}'\nbackfill = {}\n{}",
                family == "new",
                settings.replace('@', family)
            )
        };
        let states = Vec::from_iter(
            families.iter().flat_map(|family| self.shapes.iter().map(|it| state(family, it))),
        );
        job_of(&self.source, &Vec::from_iter(states.iter().map(String::as_str)))
    }

    /// `send` gives the job some payments, and `crash` kills the node that it is given the number of, and starts it again.
    fn prove(
        &self,
        job: &Job,
        mut send: impl FnMut(Range<u64>) + Send + 'static,
        mut crash: impl FnMut(usize),
    ) {
        (0..HISTORY).step_by(20_000).for_each(|start| send(start..start + 20_000));
        job.wait_for("it has the history", |it| it.events.received == HISTORY);
        let load = Background::repeat(HISTORY, move |sent| {
            send(*sent..*sent + 50);
            *sent += 50;
            std::thread::sleep(std::time::Duration::from_millis(10));
        });
        let answer = job.put(&self.job(&["old", "new"])).expect(200);
        assert_eq!(
            answer["states"][self.shapes.len()]["backfill"]["done"].as_u64().map(|it| it < HISTORY),
            Some(true),
            "{answer}"
        );
        for (round, done) in [1, HISTORY / 2, HISTORY].into_iter().enumerate() {
            job.wait_for("it has come further", |it| {
                backfill_in(it).is_none_or(|it| it.done >= done)
            });
            crash(round);
        }
        let live_at = wait_until_live(job).events.received;
        job.wait_for("it has more", |it| it.events.received > live_at + 100);
        let sent = load.finish();
        let report =
            job.wait_for("it has all", |it| it.events.received == sent && it.lag.records == 0);
        for (name, _) in &self.shapes {
            let [old, new] = ["old", "new"].map(|family| format!("{family}{name}"));
            eventually(name, || rows(job, &old) == rows(job, &new));
            let rows = rows(job, &new);
            assert!(rows.len() > 1, "{name}: {rows:?}");
        }
        let sum_of = |state: &str, field: &str| -> u64 {
            rows(job, state).iter().map(|it| it[field].as_u64().unwrap()).sum()
        };
        assert_eq!((sum_of("newPlain", "n"), sum_of("newDerived", "cards")), (sent, CARDS));
        assert!(report.states.iter().all(|it| it.since.is_none()), "{:?}", report.states);
    }

    fn prove_on(&self, launch: Launch, send: impl FnMut(Range<u64>) + Send + 'static) {
        let mut server = launch.job(&self.job(&["old"])).start();
        self.prove(&server.job("pay"), send, |_| server.crash_and_recover());
    }
}

#[test]
fn from_a_followed_file() {
    let launch = Launch::run().flag("--allow-path", ".");
    let mut file = File::create(launch.path("payments.jsonl")).unwrap();
    let twins = Twins::new("type = 'file'\npath = 'payments.jsonl'\nfollow = true", true);
    twins.prove_on(launch, move |numbers| file.write_all(payments(numbers).as_bytes()).unwrap());
}

#[test]
fn from_objects() {
    let folder = Folder::new();
    let twins =
        Twins::new(format!("type = 'file'\npath = '{}/*.jsonl'\nfollow = true", folder.0), false);
    twins.prove_on(node(), move |numbers| {
        folder.write(&format!("{:09}.jsonl", numbers.start), payments(numbers))
    });
}

#[test]
fn from_a_topic() {
    let topic = Topic::new(3, &[]);
    let twins = Twins::new(topic.settings().replace(", ", "\n"), false);
    let (producer, mut turn) = (topic.producer(&[]), 0);
    twins.prove_on(Launch::run(), move |numbers| {
        turn += 1;
        producer.send_lines(turn % 3, &payments(numbers));
        producer.flush();
    });
}

#[test]
fn from_kept_posts() {
    let twins = Twins::new("keep = '1d'", true);
    let mut server = Server::with_job(&twins.job(&["old"]));
    let poster = server.job("pay");
    twins.prove(
        &server.job("pay"),
        move |numbers| post_once(&poster, numbers),
        |_| server.crash_and_recover(),
    );
}

#[test]
fn from_kept_posts_in_a_cluster_whose_nodes_are_killed_in_turn() {
    // Each kill costs a lease, and one post may have to wait out all three.
    let mut cluster = Cluster::start_with(3, |launch| launch.flag("--lease", "8s"));
    let twins = Twins::new("keep = '1d'", true);
    cluster.submit("pay", &twins.job(&["old"]));
    cluster.wait_until_even();
    let (job, poster) = (cluster[0].job("pay"), cluster[1].job("pay"));
    twins.prove(
        &job,
        move |numbers| post_once(&poster, numbers),
        |node| {
            cluster[node].kill();
            cluster[node].start_again();
        },
    );
}

#[test]
fn from_a_generator() {
    let state = |name: &str| {
        format!(
            "[[state]]\nname = '{name}'\nkey = 'itemId'\nvalue = 'sum(userId)'\nbackfill = true\n"
        )
    };
    let first = format!(
        "name = 'made'\nsource = {{ type = 'generator', rate = 50_000, keys = 100 }}\n{}",
        state("old")
    );
    let mut server = Server::with_job(&first);
    let job = server.job("made");
    job.wait_for("it has a history", |it| it.events.received > HISTORY);
    job.put(&(first + &state("new"))).expect(200);
    server.crash_and_recover();
    wait_until_live(&job);
    job.request("POST", "/cancel").send().expect(200);
    assert_eq!(rows(&job, "new").len(), 100);
    assert_eq!(rows(&job, "new"), rows(&job, "old"));
}
