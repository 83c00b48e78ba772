//! What a scalar function declares, and how it is called.

use std::ops::RangeInclusive;

use bumpalo::Bump;
use regex::Regex;

use crate::expr::cast::integer;
use crate::expr::like::{Like, LikeOptions};
use crate::expr::time_reader::time_of;
use crate::expr::{Datum, Fault, Number, check_expansion};
use crate::text::Invalid;
use crate::time::{DatePart, Dial, Interval, Strftime, Time};

/// What a function takes or gives, as far as that is known before any event.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Any,
    Truth,
    Number,
    Text,
    Time,
    List,
}

/// `None` is NULL.
pub type Outcome<'a> = Result<Option<Datum<'a>>, Fault>;

/// An argument that says how the function works, such as a pattern or a zone. If the job file gives it,
/// it is checked and prepared once.
#[derive(Debug, Clone)]
pub enum Setting {
    None,
    /// With the group that is wanted.
    Pattern(Regex, usize),
    Like(Like),
    /// For a `LIKE` whose pattern each event gives.
    LikeOptions(LikeOptions),
    Zone(&'static Dial),
    Part(DatePart),
    Format(Strftime),
    Interval(Interval),
}

/// Patterns are equal if they are spelt alike.
impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Pattern(a, ours), Self::Pattern(b, theirs)) => {
                (a.as_str(), ours) == (b.as_str(), theirs)
            }
            (Self::Like(a), Self::Like(b)) => a == b,
            (Self::LikeOptions(a), Self::LikeOptions(b)) => a == b,
            (Self::Zone(a), Self::Zone(b)) => a == b,
            (Self::Part(a), Self::Part(b)) => a == b,
            (Self::Format(a), Self::Format(b)) => a == b,
            (Self::Interval(a), Self::Interval(b)) => a == b,
            _ => false,
        }
    }
}

/// Makes a setting of the texts of some arguments. It is given a way to compile a regular expression.
pub type Prepare =
    fn(&[&str], &mut dyn FnMut(&str) -> Result<Regex, Invalid>) -> Result<Setting, Invalid>;

pub struct Builtin {
    pub name: &'static str,
    /// The last stands for any that follow.
    takes: &'static [Kind],
    pub counts: RangeInclusive<usize>,
    pub gives: Kind,
    /// Without this, it gives NULL if any argument is NULL.
    pub sees_nulls: bool,
    /// Which arguments make its setting, and how.
    pub setting: Option<(&'static [usize], Prepare)>,
    pub run: for<'a> fn(Call<'_, 'a>) -> Outcome<'a>,
}

impl Builtin {
    pub const fn new(
        name: &'static str,
        takes: &'static [Kind],
        gives: Kind,
        run: for<'a> fn(Call<'_, 'a>) -> Outcome<'a>,
    ) -> Self {
        let counts = takes.len()..=takes.len();
        Self { name, takes, counts, gives, sees_nulls: false, setting: None, run }
    }

    /// Its last `count` arguments may be left out.
    pub const fn optional(self, count: usize) -> Self {
        Self { counts: self.takes.len() - count..=self.takes.len(), ..self }
    }

    /// Its last argument may be repeated.
    pub const fn variadic(self) -> Self {
        Self { counts: self.takes.len()..=usize::MAX, ..self }
    }

    pub const fn seeing_nulls(self) -> Self {
        Self { sees_nulls: true, ..self }
    }

    pub const fn set_by(self, arguments: &'static [usize], prepare: Prepare) -> Self {
        Self { setting: Some((arguments, prepare)), ..self }
    }

    pub fn takes(&self, index: usize) -> Kind {
        self.takes[index.min(self.takes.len() - 1)]
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Builtin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// One call of a function, with as many arguments as it takes.
#[derive(Clone, Copy)]
pub struct Call<'c, 'a> {
    pub arguments: &'c [Datum<'a>],
    pub setting: &'c Setting,
    pub arena: &'a Bump,
}

/// An argument that spells no number or time, as `NA` does, is `None`.
impl<'a> Call<'_, 'a> {
    pub fn text(self, index: usize) -> &'a str {
        self.text_or(index, "")
    }

    pub fn text_or(self, index: usize, default: &'a str) -> &'a str {
        self.arguments.get(index).and_then(|it| it.to_text(self.arena)).unwrap_or(default)
    }

    pub fn number(self, index: usize) -> Result<Option<Number>, Fault> {
        self.arguments[index].to_number()
    }

    pub fn float(self, index: usize) -> Result<Option<f64>, Fault> {
        Ok(self.number(index)?.map(Number::to_float))
    }

    pub fn whole(self, index: usize) -> Result<Option<i64>, Fault> {
        integer(self.arguments[index])
    }

    pub fn whole_or(self, index: usize, default: i64) -> Result<Option<i64>, Fault> {
        self.arguments.get(index).map_or(Ok(Some(default)), |it| integer(*it))
    }

    pub fn time(self, index: usize) -> Result<Option<Time>, Fault> {
        time_of(self.arguments[index])
    }

    /// Text that was cut from the first argument.
    pub fn piece(self, text: &'a str) -> Datum<'a> {
        self.arguments[0].piece(text)
    }

    /// Refuses to make `bytes` more of text, if the record would then be too large.
    pub fn make_room(self, bytes: usize) -> Result<(), Fault> {
        check_expansion(self.arena.allocated_bytes().saturating_add(bytes))
    }
}
