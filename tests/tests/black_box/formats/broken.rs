//! A broken record among good ones costs only itself, and is listed with the line where it starts.

use super::{CSV, PATTERN, RECORDS, TEXT, assert_each_gives_the_clean_state};
use super::{json_array, json_lines, pretty_objects, sample};
use crate::encodings::{BOM, gzip, utf16le};

/// `text` with `broken` put in, to start on this line.
fn with_line(text: &str, line: usize, broken: &str) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    lines.insert(line - 1, broken);
    lines.join("\n") + "\n"
}

const BROKEN_OBJECTS: [&str; 5] = [
    r#"{"city": oops}"#,
    r#"{"city": "Bern""#,
    r#"{"city": "Bern}"#,
    r#"{"city": "Bern", "tags": [1, 2}"#,
    "42",
];

#[test]
fn in_json_lines() {
    let others = [r#"{"city":"#, "[INFO] started"];
    assert_each_gives_the_clean_state(BROKEN_OBJECTS.iter().chain(&others).flat_map(|broken| {
        [1, 2, 4].map(|line| {
            sample(broken, "sales.jsonl", with_line(&json_lines(), line, broken))
                .rejecting(line as u64)
        })
    }));
}

#[test]
fn in_a_json_array() {
    assert_each_gives_the_clean_state(BROKEN_OBJECTS.map(|broken| {
        let array = with_line(&json_array(), 3, &format!("  {broken},"));
        sample(broken, "sales.json", array).rejecting(3)
    }));

    let [first, second, third] = RECORDS;
    let one_line = format!(r#"[{first},{{"city": oops}},{second},{third}]"#);
    let cut_off = json_array().replace("\n]\n", ",\n  {\"city\": \"Be");
    assert_each_gives_the_clean_state([
        sample("on one line", "sales.json", one_line).rejecting(1),
        sample("cut off", "sales.json", cut_off).rejecting(5),
    ]);
}

#[test]
fn among_pretty_printed_objects() {
    let broken = [
        "{\n  \"city\": oops\n}",
        "{\n  \"city\": \"Bern\"",
        "{\n  \"city\": \"Bern,\n  \"note\": \"x\"\n}",
        "{\n  \"city\": \"Bern\",\n  \"tags\": [\n    1\n}",
    ];
    assert_each_gives_the_clean_state(broken.map(|broken| {
        sample(broken, "sales.json", with_line(&pretty_objects(), 6, broken)).rejecting(6)
    }));
}

#[test]
fn in_csv_and_tsv() {
    let broken = ["Bern,1", "Bern,1,a,extra", "Bern,plenty,a"];
    assert_each_gives_the_clean_state(broken.into_iter().flat_map(|broken| {
        let table = with_line(CSV, 3, broken);
        let tabs = table.replace(',', "\t");
        [sample(broken, "sales.csv", table), sample(broken, "sales.tsv", tabs)]
            .map(|sample| sample.rejecting(3))
    }));
}

#[test]
fn a_quote_that_is_never_closed_does_not_take_the_rest_of_a_csv() {
    let table = with_line(CSV, 3, "Bern,1,\"never closed");
    assert_each_gives_the_clean_state([sample("a stray quote", "sales.csv", table).rejecting(3)]);
}

#[test]
fn in_text() {
    let text = with_line(TEXT, 2, "-- restarted --");
    assert_each_gives_the_clean_state([sample("no match", "sales.log", text)
        .with(PATTERN)
        .rejecting(2)]);
}

#[test]
fn lines_are_counted_as_an_editor_shows_them() {
    let rows = with_line(CSV, 3, "\nBern,1").replace("first", "\"first\nof three\"");
    let table = format!("sep=,\nSales report\n\n{rows}").replace('\n', "\r\n");
    assert_each_gives_the_clean_state(
        [
            sample("plain", "sales.csv", table.as_str()),
            sample("UTF-16", "sales.csv", utf16le(&format!("{BOM}{table}"))),
            sample("gzip", "sales.csv.gz", gzip(&table)),
        ]
        .map(|sample| sample.rejecting(8)),
    );
}
