//! Functions that match a pattern.

use regex::{Regex, RegexBuilder};

use super::builtin::Kind::{Text, Truth};
use super::builtin::{Builtin, Call, Outcome, Setting};
use crate::expr::like::Like;
use crate::expr::{Datum, Fault};
use crate::text::{Invalid, Quoted};

/// These bound what a pattern that comes from an event costs to compile and to match.
const MAX_EVENT_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 256 << 10;
/// Each search for a further match may read the rest of the text again.
const MAX_SEARCHED_BYTES: usize = 1 << 32;

#[rustfmt::skip]
pub const FUNCTIONS: &[Builtin] = &[
    REGEXP_EXTRACT,
    Builtin::new("regexp_matches", &[Text, Text, Text], Truth, matches).optional(1).set_by(&[1, 2], with_options),
    Builtin::new("regexp_replace", &[Text, Text, Text, Text], Text, replace).optional(1).set_by(&[1, 3], with_options),
];

/// The compiler makes the settings of these two.
pub const REGEXP_EXTRACT: Builtin =
    Builtin::new("regexp_extract", &[Text, Text, Text], Text, extract).optional(1);
pub const LIKE: Builtin = Builtin::new("LIKE", &[Text, Text], Truth, like);

/// Compiles a regular expression, with an error of one line.
pub fn regex(pattern: &str) -> Result<Regex, Invalid> {
    built(pattern, &RegexBuilder::new(pattern))
}

/// The same, for one that an event gives.
pub fn small_regex(pattern: &str) -> Result<Regex, Invalid> {
    if pattern.len() > MAX_EVENT_PATTERN_BYTES {
        return Err(
            format!("a pattern from an event has at most {MAX_EVENT_PATTERN_BYTES} bytes").into()
        );
    }
    built(pattern, RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES))
}

fn built(pattern: &str, builder: &RegexBuilder) -> Result<Regex, Invalid> {
    builder.build().map_err(|error| {
        let error = error.to_string();
        let problem = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("{} is not a regular expression: {problem}", Quoted(pattern)).into()
    })
}

fn with_options(
    texts: &[&str],
    compile: &mut dyn FnMut(&str) -> Result<Regex, Invalid>,
) -> Result<Setting, Invalid> {
    let options = texts.get(1).copied().unwrap_or_default();
    if options.contains(|option| !"cgis".contains(option)) {
        let known = "'i' ignores case, 's' lets . match a line's end, and 'g' replaces every match";
        return Err(format!("{} has an unknown option: {known}", Quoted(options)).into());
    }
    let flags = String::from_iter(['i', 's'].into_iter().filter(|flag| options.contains(*flag)));
    let pattern =
        if flags.is_empty() { texts[0].to_owned() } else { format!("(?{flags}){}", texts[0]) };
    Ok(Setting::Pattern(compile(&pattern)?, 0))
}

fn pattern_of<'c>(call: Call<'c, '_>) -> (&'c Regex, usize) {
    let Setting::Pattern(pattern, group) = call.setting else {
        unreachable!("it is set by a pattern")
    };
    (pattern, *group)
}

fn like<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    Ok(Some(Datum::Bool(match call.setting {
        Setting::Like(pattern) => pattern.matches(call.text(0)),
        Setting::LikeOptions(options) => {
            Like::bounded(call.text(1), *options).map_err(Fault::new)?.matches(call.text(0))
        }
        _ => unreachable!("the compiler sets one of those"),
    })))
}

fn extract<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let (pattern, group) = pattern_of(call);
    let found = pattern.captures(call.text(0)).and_then(|groups| groups.get(group));
    Ok(found.map(|found| call.piece(found.as_str())))
}

fn matches<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    Ok(Some(Datum::Bool(pattern_of(call).0.is_match(call.text(0)))))
}

/// In the replacement, `\1` is the first group and `\\` a backslash.
fn replace<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let (pattern, text, replacement) = (pattern_of(call).0, call.text(0), call.text(2));
    let most = if call.text(3).contains('g') { usize::MAX } else { 1 };
    let (mut replaced, mut copied, mut searched_bytes) = (String::new(), 0, 0);
    for groups in pattern.captures_iter(text).take(most) {
        searched_bytes += text.len() - copied + replacement.len();
        if searched_bytes > MAX_SEARCHED_BYTES {
            return Err(Fault::new("the text is too long for so many replacements"));
        }
        replaced.push_str(&text[copied..groups.get_match().start()]);
        copied = groups.get_match().end();
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            match (character == '\\').then(|| characters.next()) {
                None | Some(Some('\\')) => replaced.push(character),
                Some(Some(digit @ '0'..='9')) if (digit as usize - '0' as usize) < groups.len() => {
                    replaced.push_str(
                        groups.get(digit as usize - '0' as usize).map_or("", |it| it.as_str()),
                    )
                }
                Some(_) => {
                    return Err(call.arguments[2].fault(
                        r"has a \ that is not before a group of the pattern, or another \",
                    ));
                }
            }
            call.make_room(replaced.len())?;
        }
    }
    Ok(Some(call.piece(call.arena.alloc_str(&(replaced + &text[copied..])))))
}
