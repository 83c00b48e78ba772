//! Files that could mean more than one thing. None is guessed at: a message names the setting.

use qstate_tests::{Trial, assert_mentions};
use serde_json::{Value, json};

use super::{CSV, assert_each_gives_the_clean_state, cities, sales, sample};

#[track_caller]
fn assert_names(message: &str, setting: &str) {
    let ways = [format!("'{setting}'"), format!("{setting} = ")];
    assert!(ways.iter().any(|way| message.contains(way)), "{setting} is not named in:\n{message}");
}

/// Asserts that the file gives no state without `setting`, and returns what it gives with it.
#[track_caller]
fn decided_by(setting: &str, value: &str, table: impl AsRef<[u8]>) -> Value {
    let undecided = Trial::of(&sales(""), "sales.csv", &table);
    assert_eq!(undecided.states(), json!({}), "it was guessed at");
    assert_names(&undecided.0.stderr, setting);

    let decided = Trial::of(&sales(&format!("{setting} = {value}")), "sales.csv", &table);
    assert!(decided.0.status.success() && decided.warnings().is_empty(), "{decided:#?}");
    decided.states()["cities"].take()
}

#[test]
fn a_rare_delimiter() {
    assert_eq!(decided_by("delimiter", "'^'", CSV.replace(',', "^")), cities());
}

#[test]
fn a_code_page_that_is_not_western() {
    let table = b"city,unit_price,note\n\xcc\xee\xf1\xea\xe2\xe0,5,\xf7\xe0\xe9\n";
    let moscow = json!({"Москва": {"sales": 1, "total": 5, "note": "чай"}});
    assert_eq!(decided_by("encoding", "'windows-1251'", table), moscow);
}

#[test]
fn a_mark_that_may_start_a_fraction_or_separate_thousands() {
    let readings = [
        ("1,250", "','", json!(1.25)),
        ("1,250", "'.'", json!(1250)),
        ("1.250", "','", json!(1250)),
        ("1.250", "'.'", json!(1.25)),
    ];
    for (cell, mark, total) in readings {
        let table = format!("city;unit_price;note\nOslo;{cell};plain\n");
        assert_eq!(decided_by("decimal", mark, table)["Oslo"]["total"], total, "{cell} by {mark}");
    }
}

#[test]
fn a_late_decimal_comma_in_a_file_of_points_is_not_taken_for_thousands() {
    let table = format!("city;unit_price\n{}Bern;1,5\n", "Oslo;0.5\n".repeat(10_000));
    let trial = Trial::of(&sales(""), "sales.csv", table);
    assert_eq!(trial.rejected_lines(), [10_002], "{trial:#?}");
    assert_names(&trial.0.stderr, "decimal");
}

#[test]
fn no_header() {
    let (_, rows) = CSV.split_once('\n').unwrap();
    assert_eq!(decided_by("header", "['city', 'unit_price', 'note']", rows), cities());
}

#[test]
fn two_columns_that_could_be_one_field() {
    let table = "city,Unit Price,UNIT_PRICE,note\nOslo,1,2,plain\n";
    let message = Trial::of(&sales(""), "sales.csv", table).0.failure(2);
    assert_mentions!(message, "unit_price", "'header'");
}

#[test]
fn a_setting_overrules_what_the_file_suggests() {
    let under_a_legend = format!("city,unit_price,note\nwhere,in francs,free text\n\n{CSV}");
    assert_each_gives_the_clean_state([
        sample("the header's line", "sales.csv", under_a_legend).with("header = 4"),
        sample("a tab", "sales.csv", CSV.replace(',', "\t")).with(r#"delimiter = "\t""#),
    ]);
}
