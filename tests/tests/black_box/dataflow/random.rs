//! Random changes through random graphs, with kills. After each post, every state is held to DuckDB.

use std::collections::BTreeMap;
use std::thread;

use fastrand::Rng;
use qstate_tests::{Launch, ask_duckdb};

use super::*;
use crate::duckdb::agree;

const TABLES: [&str; 2] = ["a", "b"];
const STATES: usize = 6;
const STEPS: usize = 40;

/// A state as the job file and as SQL have it. Every node has the columns `id`, `x` and `y`.
struct Node {
    toml: String,
    sql: String,
}

fn node(index: usize, random: &mut Rng) -> Node {
    let name = |node: usize| {
        TABLES.get(node).map_or_else(|| format!("s{}", node - TABLES.len()), |it| (*it).to_owned())
    };
    let from = random.usize(..TABLES.len() + index);
    // `$` stands before a column of the row.
    let (mut owners, mut joins, mut sql_joins) = (vec!["$".to_owned()], Vec::new(), String::new());
    for into in ["j0", "j1"].into_iter().take(random.usize(..3)) {
        let (state, on) = (
            name(random.usize(..TABLES.len() + index)),
            format!("{}y % {}", random.choice(&owners).unwrap(), random.u8(3..9)),
        );
        joins.push(format!("{{ state = '{state}', on = '{on}', into = '{into}' }}"));
        sql_joins +=
            &format!(" LEFT JOIN {state} {into} ON {into}.step = r.step AND {into}.id = {on}");
        owners.push(format!("{into}."));
    }
    let mut pick = |choices: &[&str]| {
        random.choice(choices).unwrap().replace('@', random.choice(&owners).unwrap())
    };
    let key = pick(&["@y % 3", "@y % 7", "coalesce(@y, 0) % 2", "1"]);
    let filter = pick(&[
        "true",
        "true",
        "@x > 1",
        "@y <> 2",
        if joins.is_empty() { "true" } else { "j0# IS NOT NULL" },
    ]);
    let x = pick(&["sum(@x)", "min(@x)", "max(@x)", "sum(@x) FILTER (WHERE $y > 1)"]);
    let y = pick(&["count(*)", "count(@x)", "count(distinct @y)", "sum(@y)", "min(@y)", "max(@y)"]);
    let z = pick(&[
        "avg(@x)",
        "stddev(@x)",
        "variance(@y)",
        "bool_or(@y > 4)",
        "bool_and(@y > 0)",
        "max_by(@x, $id)",
        "min_by(@y, $id)",
        "count_by(@y)",
    ]);

    let id = if from < TABLES.len() { "id" } else { "CAST(key AS integer)" };
    let toml = format!(
        "[[state]]\nname = 's{index}'\nfrom = '{}'\njoin = [{}]\nkey = '{key}'\nwhere = '{filter}'\nvalue = {{ x = '{x}', y = '{y}', z = '{z}' }}\n",
        name(from),
        joins.join(", ")
    );
    let sql = format!(
        "CREATE TABLE s{index} AS SELECT r.step, {key} AS id, {x} AS x, {y} AS y, {z} AS z FROM {} r{sql_joins} \
         WHERE {filter} AND {key} IS NOT NULL GROUP BY 1, 2",
        name(from)
    );
    Node {
        toml: toml.replace("$id", id).replace(['$', '#'], ""),
        sql: sql.replace('$', "r.").replace('#', ".id").replace("count_by", "histogram"),
    }
}

fn job_file(nodes: &[Node], partitions: u32) -> String {
    let tables = TABLES
        .map(|name| format!("[sources.{name}]\nprimary_key = 'id'\ndelete_when = 'deleted'\n"))
        .concat();
    format!(
        "name = 'j'\npartitions = {partitions}\n{tables}{}",
        String::from_iter(nodes.iter().map(|it| &*it.toml))
    )
}

/// A record that `table` has been changed by.
fn change(table: &mut BTreeMap<u64, Value>, random: &mut Rng) -> Value {
    let id = random.u64(..12);
    if random.u8(..4) == 0 {
        table.remove(&id);
        return deleted(id);
    }
    let (x, y) = (f64::from(random.i32(-200..900)) / 100.0, random.u8(..9));
    let row = json!({ "id": id, "x": (random.u8(..8) > 0).then_some(x), "y": (random.u8(..8) > 0).then_some(y) });
    table.insert(id, row.clone());
    row
}

/// Returns how many states ever had a key. A random condition may be one that no row meets.
fn run(seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let (nodes, partitions) =
        (Vec::from_iter((0..STATES).map(|index| node(index, &mut random))), random.u32(1..5));
    let mut server =
        Launch::run().flag("--max-log", if random.bool() { "1MiB" } else { "64MiB" }).start();
    // The later states are added to tables that have rows already.
    let job = server.submit("j", &job_file(&nodes[..STATES / 2], partitions));
    let (mut tables, mut history, mut seen) =
        (TABLES.map(|_| BTreeMap::new()), Vec::new(), Vec::new());
    for step in 0..STEPS {
        if step == STEPS / 4 {
            job.put(&job_file(&nodes, partitions)).expect(200);
        }
        let table = random.usize(..TABLES.len());
        let records = json_lines(Vec::from_iter(
            (0..random.usize(1..12)).map(|_| change(&mut tables[table], &mut random)),
        ));
        let post =
            || posting(&job, TABLES[table], &records).header("Idempotency-Key", &step.to_string());
        if random.u8(..8) == 0 {
            let (post, signal) = (
                post(),
                if random.u8(..3) == 0 {
                    qstate_tests::Signal::TERM
                } else {
                    qstate_tests::Signal::KILL
                },
            );
            let sending = thread::spawn(move || drop(post.try_send()));
            (0..random.usize(..4)).for_each(|_| drop(job.report()));
            _ = server.stop(signal);
            sending.join().unwrap();
            server.start_again();
        }
        post().send().expect(200);
        for (name, rows) in TABLES.iter().zip(&tables) {
            assert_eq!(
                all(&job, name),
                Value::from_iter(rows.iter().map(|(id, row)| (id.to_string(), row.clone()))),
                "seed {seed}"
            );
            history.extend(rows.values().map(|row| json!({ "step": step, "name": name, "id": row["id"], "x": row["x"], "y": row["y"] })));
        }
        seen.push(Vec::from_iter(
            (0..if step < STEPS / 4 { STATES / 2 } else { STATES })
                .map(|it| all(&job, &format!("s{it}"))),
        ));
    }

    let views =
        TABLES.iter().map(|name| format!("CREATE VIEW {name} AS FROM t WHERE name = '{name}'"));
    let reads = (0..STATES).map(|it| format!("SELECT step, id, {{x: x, y: y, z: z}} FROM s{it}"));
    let queries = Vec::from_iter(views.chain(nodes.iter().map(|it| it.sql.clone())).chain(reads));
    let answers = ask_duckdb(
        &json_lines(history),
        "step: 'int', name: 'text', id: 'int', x: 'decimal(10, 2)', y: 'int'",
        &queries,
    );
    for (step, states) in seen.iter().enumerate() {
        for ((ours, rows), node) in
            states.iter().zip(&answers[answers.len() - STATES..]).zip(&nodes)
        {
            let theirs = Value::from_iter(
                rows.iter()
                    .filter(|row| row[0] == step)
                    .map(|row| (row[1].to_string(), row[2].clone())),
            );
            assert!(
                agree(ours, &theirs),
                "seed {seed}, step {step}:\n{}\n{ours}\n{theirs}",
                node.toml
            );
        }
    }
    assert_eq!(job.rejects().first().map(|it| &it.reason), None);
    answers[answers.len() - STATES..].iter().filter(|rows| !rows.is_empty()).count()
}

#[test]
fn every_state_equals_duckdbs_answer_after_each_post() {
    let seeds = std::env::var("DATAFLOW_SEEDS").unwrap_or_else(|_| "0..6".to_owned());
    let (first, end) = seeds.split_once("..").expect("DATAFLOW_SEEDS is like 0..6");
    let used = Vec::from_iter((first.parse().unwrap()..end.parse().unwrap()).map(run));
    assert!(
        used.iter().sum::<usize>() * 4 >= used.len() * STATES * 3,
        "it tests too little: {used:?}"
    );
}
