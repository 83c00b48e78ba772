//! Every kind of fault in a seeded order, under steady posts, a Kafka source and reads.
//!
//! `CHAOS_SEED=7` makes other choices, and `CHAOS_ROUNDS=20` goes on for longer. A seed fixes the
//! order of the faults, but not where in the traffic they land.

use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use parking_lot::Mutex;
use qstate_tests::{
    Background, Broker, Cluster, Job, Signal, Topic, block_on, eventually, eventually_eq,
};

use super::history::{History, Step};
use super::{count, hasty};
use crate::fixtures::{assert_comes_to, clicks_in, clicks_on};

const KEYS: u64 = 12;
const POSTED: &str = "clicks";
const CONSUMED: &str = "views";
/// Between a caller's requests, so that the nodes get their share of a small machine.
const PACE: Duration = Duration::from_millis(10);

/// Its counts come by way of a state of a state, and a join.
const JOINED: &str = r#"name = "clicks"
partitions = 3
state = [
    { name = "tallies", key = "item", value = "count(*)" },
    { name = "copies", from = "tallies", key = "key", value = "sum(value)" },
    { name = "counts", from = "tallies", join = { state = "copies", on = "key", into = "copy" }, key = "key", value = "sum(coalesce(copy, 0))" },
]
"#;

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillOwner,
    KillJobManager,
    PausePastLease,
    AddAndDrain,
    RestartBroker,
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |it| it.parse().expect(name))
}

/// The callers, who know every address that there has been and nothing of the faults.
struct Traffic {
    history: History,
    posted: Arc<Mutex<Vec<Job>>>,
    consumed: Arc<Mutex<Vec<Job>>>,
    callers: Vec<Background<Rng>>,
}

impl Traffic {
    fn start(cluster: &Cluster, source: &Topic, random: &mut Rng) -> Self {
        let mut traffic = Self {
            history: History::default(),
            posted: Arc::default(),
            consumed: Arc::default(),
            callers: Vec::new(),
        };
        traffic.learn(cluster);
        let (posted, consumed) = (traffic.posted.clone(), traffic.consumed.clone());
        for _ in 0..2 {
            let jobs = posted.clone();
            traffic.add(random, move |history, random| post(history, &jobs, random));
        }
        let producer = source.producer(&[]);
        traffic.add(random, move |history, random| {
            let key = random.u64(..KEYS);
            history.note((CONSUMED, key), Step::Sent);
            producer.send_lines(random.i32(0..2), &clicks_on([key]));
            producer.flush();
        });
        for (name, jobs) in [(POSTED, posted), (CONSUMED, consumed)] {
            traffic.add(random, move |history, random| {
                let (job, key) = (any(&jobs, random), random.u64(..KEYS));
                history.read((name, key), || read_over_http(&job, key));
            });
            let state = cluster.client().state::<u64>(name, "counts");
            traffic.add(random, move |history, random| {
                let key = random.u64(..KEYS);
                history.read((name, key), || {
                    Some(block_on(state.get(key.to_string())).ok()?.unwrap_or(0))
                });
            });
        }
        let stale = cluster.client().state::<u64>(POSTED, "counts").stale();
        traffic.add(random, move |history, random| {
            let key = random.u64(..KEYS);
            if let Ok(value) = block_on(stale.get(key.to_string())) {
                history.note((POSTED, key), Step::AnsweredStale(value.unwrap_or(0)));
            }
        });
        traffic
    }

    fn learn(&self, cluster: &Cluster) {
        for (name, jobs) in [(POSTED, &self.posted), (CONSUMED, &self.consumed)] {
            *jobs.lock() = cluster.running().iter().map(|it| cluster[*it].job(name)).collect();
        }
    }

    fn add(&mut self, random: &mut Rng, call: impl Fn(&History, &mut Rng) + Send + 'static) {
        let history = self.history.clone();
        self.callers.push(Background::repeat(random.fork(), move |random| {
            call(&history, random);
            thread::sleep(PACE);
        }));
    }

    /// Waits until posts and reads have all worked again.
    fn wait_for_progress(&self) {
        let progress = || {
            [
                self.history.count(|_, step| matches!(step, Step::Acknowledged)),
                self.history.count(|it, step| it.0 == POSTED && matches!(step, Step::Answered(..))),
                self.history
                    .count(|it, step| it.0 == CONSUMED && matches!(step, Step::Answered(..))),
            ]
        };
        let (before, _witness) = (progress(), Witness(self));
        eventually("the traffic flows", || {
            progress().iter().zip(before).all(|(now, it)| *now > it + 20)
        });
    }
}

/// If the test fails, it prints what each node says of the jobs.
struct Witness<'t>(&'t Traffic);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        for jobs in [&self.0.posted, &self.0.consumed].into_iter().filter(|_| thread::panicking()) {
            for (job, path) in jobs.lock().iter().flat_map(|job| [(job, ""), (job, "/stats")]) {
                job.request("GET", path)
                    .try_send()
                    .into_iter()
                    .for_each(|reply| eprintln!("{}", reply.text));
            }
        }
    }
}

fn any(jobs: &Mutex<Vec<Job>>, random: &mut Rng) -> Job {
    random.choice(&*jobs.lock()).unwrap().clone()
}

/// Posts to one node after another, with one idempotency key, until one acknowledges.
fn post(history: &History, jobs: &Mutex<Vec<Job>>, random: &mut Rng) {
    let (keys, id) = ([(); 4].map(|()| random.u64(..KEYS)), random.u64(..).to_string());
    keys.iter().for_each(|key| history.note((POSTED, *key), Step::Sent));
    eventually("a post is acknowledged", || {
        let request = any(jobs, random).events(clicks_on(keys)).header("Idempotency-Key", &id);
        match request.try_send().map_err(|error| error.to_string())? {
            reply if matches!(reply.status, 429 | 503 | 504) => Err(reply.text),
            reply => Ok(reply.expect(200)),
        }
    });
    keys.iter().for_each(|key| history.note((POSTED, *key), Step::Acknowledged));
}

fn read_over_http(job: &Job, key: u64) -> Option<u64> {
    let reply = job.lookup("counts", &key.to_string()).try_send().ok()?;
    match reply.status {
        503 | 504 => None,
        404 => Some(reply.error("unknown_key")).map(|_| 0),
        _ => reply.expect(200)["value"].as_u64(),
    }
}

fn inflict(
    fault: Fault,
    cluster: &mut Cluster,
    broker: &mut Broker,
    traffic: &Traffic,
    random: &mut Rng,
) {
    let (job, key) = (*random.choice(&[POSTED, CONSUMED]).unwrap(), random.u64(..KEYS).to_string());
    let owner = cluster.holders(job, "counts", &key)[0];
    match fault {
        Fault::KillOwner | Fault::KillJobManager => {
            let victim =
                if matches!(fault, Fault::KillOwner) { owner } else { cluster.job_manager() };
            cluster[victim].kill();
            if random.bool() {
                std::fs::remove_dir_all(cluster[victim].path("data")).unwrap();
            }
            if random.bool() {
                traffic.wait_for_progress();
            }
            cluster[victim].respawn();
        }
        Fault::PausePastLease => {
            let witness = cluster.running().into_iter().find(|it| *it != owner).unwrap();
            let address = cluster[owner].native.to_string();
            cluster[owner].process().freeze();
            eventually("the others have taken over", || {
                let http = &cluster[witness].http;
                !http.get("/v1/nodes").text.contains(&address) && http.get("/readyz").status == 200
            });
            cluster[owner].process().signal(Signal::CONT);
        }
        Fault::AddAndDrain => {
            cluster.add();
            traffic.learn(cluster);
            cluster[owner].stop(Signal::TERM).success();
            traffic.learn(cluster);
        }
        Fault::RestartBroker => {
            broker.stop();
            broker.start_again();
        }
    }
}

#[test]
fn every_acknowledged_event_counts_once_and_no_read_is_taken_back() {
    let seed = setting("CHAOS_SEED", 1);
    eprintln!("CHAOS_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let mut broker = Broker::start(|_| Vec::new());
    let (source, address) = (broker.topic(2), broker.address());
    let mut cluster = Cluster::start_with(3, move |launch| {
        hasty(launch).flag("--kafka", address).flag("--checkpoint-every", "2s")
    });
    cluster.submit(POSTED, JOINED);
    let consuming = format!("source = {{ {} }}\n{}", source.settings(), clicks_in(3));
    cluster.any().submit(CONSUMED, &consuming.replace(POSTED, CONSUMED));

    let traffic = Traffic::start(&cluster, &source, &mut random);
    for _ in 0..setting("CHAOS_ROUNDS", 1) {
        use Fault::{AddAndDrain, KillJobManager, KillOwner, PausePastLease, RestartBroker};
        let mut faults = [KillOwner, KillJobManager, PausePastLease, AddAndDrain, RestartBroker];
        random.shuffle(&mut faults);
        for fault in faults {
            traffic.wait_for_progress();
            eprintln!("{fault:?}");
            inflict(fault, &mut cluster, &mut broker, &traffic, &mut random);
        }
    }
    traffic.wait_for_progress();
    let Traffic { history, callers, .. } = traffic;
    callers.into_iter().for_each(|caller| _ = caller.finish());

    assert_eq!(history.check(), Ok(()));
    for name in [POSTED, CONSUMED] {
        let sent = |key| history.count(|it, step| it == (name, key) && matches!(step, Step::Sent));
        let job = cluster.any().job(name);
        assert_comes_to(&job, ((0..KEYS).map(sent).sum(), 0));
        (0..KEYS).for_each(|key| eventually_eq(|| count(&job, key), sent(key)));
    }
}
