//! What a newcomer does first.

use qstate_tests::{Launch, Process, Server, assert_mentions, block_on, eventually};

/// Starts the demo, and waits until its generator has come upon `abc`.
fn demo() -> Server {
    let server = Launch::demo().start();
    eventually("abc has been bumped", || server.job("bumps").value("itemCounts", "abc"));
    server
}

/// Types a key into the REPL, and reads the count from an answer like `446 (query took 0.9 ms)`.
fn ask(repl: &mut Process, key: &str) -> u64 {
    let before = repl.stdout().len();
    repl.type_line(key);
    let answer = eventually("the REPL answers", || {
        repl.stdout()[before..].split_once('\n').map(|(line, _)| line.to_owned())
    });
    let count = answer.split(' ').next().and_then(|word| word.parse().ok());
    count.unwrap_or_else(|| panic!("not a count: {answer}"))
}

#[test]
fn the_repl_shows_a_rising_count_for_the_id_that_the_demo_prints() {
    let mut server = demo();
    let id = server.job("bumps").report().id.to_string();
    eventually("the demo prints its job's id", || server.process().stdout().contains(&id));

    let mut repl = Process::spawn(&mut server.cli_command(&[&id]));
    let first = ask(&mut repl, "ABC");
    assert!(first > 0);
    eventually("the count rises", || {
        let next = ask(&mut repl, "ABC");
        assert!(next >= first, "{first} fell to {next}");
        next > first
    });

    let output = repl.wait();
    assert_mentions!(
        output.stderr,
        format!("[info] Querying job 'bumps' ({id}), state 'itemCounts'"),
        "[info] Querying key 'abc'",
    );
    assert_mentions!(output.success(), format!("{first} (query took "), " ms)");
}

#[test]
fn only_the_first_query_looks_up_where_the_state_lives() {
    let server = demo();
    let client = server.client();
    let counts = client.state::<u64>("bumps", "itemCounts");

    let first = block_on(counts.get("ABC")).unwrap().unwrap();
    assert_eq!(client.stats().location_lookups, 1);

    eventually("the count rises", || block_on(counts.get("aBc")).unwrap().unwrap() > first);
    assert_eq!(client.stats().location_lookups, 1);
}
