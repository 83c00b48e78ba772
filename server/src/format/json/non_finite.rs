//! Numbers that JSON has no spelling for, as Python and C write them all the same. They are NULL.

use crate::expr::JsonStrings;

const WORDS: [&str; 3] = ["nan", "infinity", "inf"];

/// `json` with `null` in place of each `NaN`, `Infinity` and `-Infinity`, if it has any.
#[cold]
pub fn as_null(json: &str) -> Option<String> {
    let (mut repaired, mut copied, mut strings) = (String::new(), 0, JsonStrings::default());
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    let mut start = 0;
    for (end, byte) in json.bytes().enumerate() {
        if !strings.is_inside_after(byte) && is_in_word(byte) {
            continue;
        }
        if start < end {
            let word = &json[start..end];
            let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
            if WORDS.iter().any(|known| known.eq_ignore_ascii_case(unsigned)) {
                repaired.extend([&json[copied..start], "null"]);
                copied = end;
            }
        }
        start = end + 1;
    }
    (copied > 0).then(|| repaired + &json[copied..])
}
