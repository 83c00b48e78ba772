//! The state explorer.

use qstate_tests::{Browser, Job, Launch, Server, eventually_eq, json_lines};
use serde_json::{Value, json};

use super::{MARKUP, browse, fits_the_screen};
use crate::fixtures::minute;

const SHOP: &str = r#"name = "shop"
partitions = 2

[time]
field = "time"

[[state]]
name = "totals"
key = "item"
value = "sum(amount)"
delete_when = "amount = 0"

[[state]]
name = "notes"
key = "item"
value = { note = "last(note)", tags = "count_by(note)" }

[[state]]
name = "minutes"
key = "item"
value = { orders = "count(*)", total = "sum(amount)" }
window = { type = "tumbling", size = "1m" }

[[state]]
name = "hours"
key = "item"
value = "count(*)"
window = { type = "sliding", size = "1h", slide = "1m" }

[[state]]
name = "visits"
key = "item"
value = "count(*)"
window = { type = "session", gap = "10m" }
"#;

const LISTED: &str = "[aria-label=Keys] .key";

fn order(item: &str, amount: i64, at_minute: i64) -> Value {
    json!({"item": item, "amount": amount, "note": MARKUP, "time": minute(at_minute)})
}

#[test]
fn keys_are_paged_ranked_followed_and_charted() {
    let server = Launch::run().job(SHOP).start();
    let shop = server.job("shop");
    let browser = browse(&server, "#/jobs/shop/explore");
    browser.sees_mention("[aria-label=Keys]", "No keys here");

    pages_and_ranks(&browser, &shop);
    follows_a_key(&browser, &shop);
    leaves_the_reader_alone(&browser, &shop, &server);
    charts_windows(&browser, &shop);
    shows_and_finds_odd_keys(&browser, &shop);
    charts_sliding_windows_and_sessions(&browser, &shop);
    tells_of_a_new_state_and_a_stopped_job(&browser, &shop);
    browser.assert_clean_console(&[]);
}

fn pages_and_ranks(browser: &Browser, shop: &Job) {
    let items: Vec<_> = (1..=20).map(|n| format!("item{n:02}")).collect();
    shop.post(json_lines(items.iter().zip(1..).map(|(item, amount)| order(item, amount, 0))));
    shop.post(order("other", 100, 0).to_string());
    let items: Vec<_> = items.iter().map(String::as_str).collect();

    browser.enter("#prefix", "item");
    browser.sees(LISTED, &items[..15]);
    browser.click("#next");
    browser.sees(LISTED, &items[15..]);
    browser.sees(".pager [aria-disabled=true]", &["Next"]);
    browser.command("/refresh", json!({}));
    browser.sees(LISTED, &items[15..]);
    browser.click("#previous");
    browser.sees(LISTED, &items[..15]);

    browser.follow("Top");
    browser.sees("tbody tr:first-child td", &["1", "item20", "20"]);
    browser.follow("Lowest");
    browser.sees("tbody tr:first-child td", &["1", "item01", "1"]);
}

fn follows_a_key(browser: &Browser, shop: &Job) {
    browser.enter("#key", "new");
    browser.sees_mention(".followed", "No such key");
    shop.post(order("new", 7, 0).to_string());
    browser.sees(".headline", &["7"]);
    shop.post(order("new", i64::MAX - 7, 0).to_string());
    browser.sees(".headline", &["9,223,372,036,854,775,807"]);
    shop.post(format!(r#"{{"item": "new", "amount": -0.10, "time": "{}"}}"#, minute(0)));
    browser.sees(".headline", &["9,223,372,036,854,775,806.90"]);
    shop.post(order("new", 0, 0).to_string());
    browser.sees_mention(".followed", "This key is gone: deleted");
}

fn leaves_the_reader_alone(browser: &Browser, shop: &Job, server: &Server) {
    browser.follow("item02");
    browser.sees(".headline", &["2"]);
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('.chosen .key'))");
    // This moves the row that has the focus and the selection to the top of the list.
    shop.post(order("item02", -5, 0).to_string());
    browser.sees("tbody tr:first-child td", &["1", "item02", "-3"]);
    let held = browser.evaluate("[document.activeElement.innerText, `${getSelection()}`]");
    assert_eq!(held, json!(["item02", "item02"]));

    browser.press("/half typed");
    shop.post(order("item02", 4, 0).to_string());
    browser.sees(".headline", &["1"]);
    assert_eq!(browser.evaluate("document.activeElement.value"), "half typed");

    let watchers = || server.http.get("/v1/stats").expect(200)["watchers"].take();
    eventually_eq(watchers, json!(1));
    browser.command("/window/minimize", json!({}));
    eventually_eq(watchers, json!(0));
    shop.post(order("item02", 1, 0).to_string());
    browser.command("/window/rect", json!({"width": 1280, "height": 1000}));
    browser.sees(".headline", &["2"]);
}

fn charts_windows(browser: &Browser, shop: &Job) {
    let orders = [(4, 0), (4, 0), (2, 1), (1, 2)].map(|(amount, at)| order("tea", amount, at));
    shop.post(json_lines(orders));
    browser.follow("minutes");
    browser.enter("#key", "tea");
    let columns = || {
        let describe = "it => [it.style.getPropertyValue('--height'), it.matches('.open')]";
        browser.evaluate(&format!("[...document.querySelectorAll('.column')].map({describe})"))
    };
    eventually_eq(columns, json!([["1", false], ["0.5", false], ["0.5", true]]));
    browser.click("[aria-label='Field to chart'] a:last-child");
    eventually_eq(columns, json!([["1", false], ["0.25", false], ["0.125", true]]));

    // Another key's event completes the window.
    shop.post(order("other", 1, 3).to_string());
    browser.sees(".windows td:nth-child(3)", &["complete"; 3]);
    browser.sees(".column.open", &[]);
}

fn shows_and_finds_odd_keys(browser: &Browser, shop: &Job) {
    let long = "long".repeat(2000);
    let spellings = [
        ("", r#""""#),
        (" ", r#"" ""#),
        ("\"q\"", r#""\"q\"""#),
        ("..", ".."),
        ("/a/?b=#c&d+%41", "/a/?b=#c&d+%41"),
        (MARKUP, MARKUP),
        ("a\0b\n", r#""a\u0000b\n""#),
        ("a\u{202e}b", r#""a\u202eb""#),
        ("שלום", "שלום"),
        (&long, &long),
    ];
    shop.post(json_lines(spellings.iter().zip(1..).map(|(it, n)| order(it.0, 500 + n, 3))));
    browser.follow("totals");
    for ((_, spelling), n) in spellings[..9].iter().zip(1..) {
        browser.enter("#key", spelling);
        browser.sees(".key-head .key, .headline", &[spelling, &(500 + n).to_string()]);
    }
    browser.enter("#prefix", "long");
    browser.sees(LISTED, &[&long]);
    browser.click(LISTED);
    browser.sees(".headline", &["510"]);
    assert!(fits_the_screen(browser));

    browser.follow("notes");
    browser.follow(MARKUP);
    browser.sees(".followed dd", &[&format!("\"{MARKUP}\""), &format!("{{\"{MARKUP}\": 1}}")]);
    browser.sees("main img, main b", &[]);
}

fn charts_sliding_windows_and_sessions(browser: &Browser, shop: &Job) {
    shop.post(json_lines([10, 15, 100, 130].map(|at| order("rare", 1, at))));
    // For each column: how many times wider it is than the narrowest, and whether it is open.
    let columns = || {
        let width = "it => it.style.getPropertyValue('--width')";
        let all = "[...document.querySelectorAll('.column')]";
        browser.evaluate(&format!(
            "{all}.map(it => [({width})(it) / Math.min(...{all}.map({width})), it.matches('.open')])"
        ))
    };
    browser.follow("hours");
    browser.enter("#key", "rare");
    // No window starts between the minutes 15 and 41. The one from 71 is the current one, and open.
    let expected = (-13..=15).chain(41..=71).map(|start| json!([1, start > 70]));
    eventually_eq(columns, expected.collect());
    browser.follow("Later ones");
    eventually_eq(columns, json!(vec![json!([1, true]); 60]));
    // The newest window has only the last event.
    browser.enter("#prefix", "rare");
    browser.sees("[aria-label=Keys] td", &["rare", "2"]);

    browser.follow("visits");
    browser.enter("#key", "rare");
    eventually_eq(columns, json!([[1.5, false], [1, false], [1, true]]));
}

fn tells_of_a_new_state_and_a_stopped_job(browser: &Browser, shop: &Job) {
    shop.put(&format!("{SHOP}[[state]]\nname = 'added'\nkey = 'item'\nvalue = 'count(*)'"))
        .expect(200);
    shop.post(order("tea", 1, 131).to_string());
    browser.follow("added");
    browser.sees_mention(".toolbar", "It has counted only since");
    browser.enter("#key", "tea");
    browser.sees(".card .link, .headline", &["Live", "1"]);
    shop.request("POST", "/cancel").send().expect(200);
    browser.sees(".card .link, .headline", &["Stopped", "1"]);
}

#[test]
fn a_value_that_is_too_large_to_read_whole_is_paged_through() {
    let job = "name = 'site'\npartitions = 1\n[[state]]\nname = 'hosts'\nkey = 'host'\n\
               value = { n = 'count(*)', pages = 'count_by(page)' }";
    let server = Server::with_job(job);
    let site = server.job("site");
    // Each control character takes six bytes as JSON, so these come to over 64 MiB.
    let padding = "\\u0001".repeat(6000);
    for first in (0..2000).step_by(250) {
        let hit = |n| format!("{{\"host\": \"big\", \"page\": \"z{n:04}{padding}\"}}\n");
        site.post(String::from_iter((first..first + 250).map(hit)));
    }
    site.post(json_lines((0..100).map(|n| json!({"host": "big", "page": format!("a{n:02}")}))));

    let browser = browse(&server, "#/jobs/site/explore");
    browser.sees("[aria-label=Keys] td", &["big", "2,100"]);
    browser.sees_mention("[aria-label=Keys] .note", "too large");
    browser.follow("big");
    let ends = "[aria-label=Elements] tr:is(:first-child, :last-child) td";
    browser.sees(ends, &["a00", "1", "a49", "1"]);
    browser.click("#further");
    browser.sees(ends, &["a50", "1", "a99", "1"]);
    browser.assert_clean_console(&["status of 413"]);
}
