//! The value of a field or an expression.
//!
//! In frames and in the store a datum is a tag byte and then its payload, in the primitives of
//! [`crate::binary`].

use std::fmt::Display;
use std::io::Write;

use bumpalo::Bump;

use super::Fault;
use super::json_strings::JsonStrings;
use super::number::{self, Decimal, DecimalMark, Number, Spelling};
use crate::binary::{Corrupt, Put, Reader, tagged};
use crate::text::Quoted;
use crate::time::Time;

/// A value that borrows from its record, its job's plan or the record's arena.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Decimal),
    /// Always finite.
    Float(f64),
    Time(Time),
    Text(&'a str),
    /// Text like any other, from input that states or shows its decimal mark.
    Numeral(&'a str, DecimalMark),
    /// Valid JSON that no other variant holds exactly: an object, an array, or a number past 64 bits.
    Json(&'a str),
}

mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INT: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const JSON: u8 = 6;
    /// No datum at all, which is not the same as a NULL that is to be kept.
    pub const ABSENT: u8 = 7;
    pub const DECIMAL: u8 = 8;
    pub const TIME: u8 = 9;
}

impl From<Number> for Datum<'_> {
    #[inline]
    fn from(number: Number) -> Self {
        match number {
            Number::Int(int) => Self::Int(int),
            Number::Decimal(decimal) => Self::Decimal(decimal),
            Number::Float(float) => Self::Float(float),
        }
    }
}

impl<'a> Datum<'a> {
    /// This datum where a number is needed. `None` is NULL.
    #[inline]
    pub fn to_number(self) -> Result<Option<Number>, Fault> {
        match self.spelling() {
            Spelling::Number(number) => Ok(Some(number)),
            Spelling::Missing => Ok(None),
            Spelling::TooLarge => Err(self.fault("does not fit in 64 bits")),
            Spelling::Ambiguous => Err(self.fault(
                "is a different number with a decimal point than with a decimal comma; \
                 set decimal = \".\" or \",\" in [source]",
            )),
            Spelling::InDoubt(doubt) => Err(self.fault(doubt.problem())),
            Spelling::Other if matches!(self, Self::Time(_)) => {
                Err(self.fault("is a time, and not a number; see date_diff and epoch_ms"))
            }
            Spelling::Other => Err(self.fault("is not a number")),
        }
    }

    /// This datum if it is a number, and does not only spell one.
    #[inline]
    pub fn as_number(self) -> Option<Number> {
        match self {
            Self::Int(int) => Some(Number::Int(int)),
            Self::Decimal(decimal) => Some(Number::Decimal(decimal)),
            Self::Float(float) => Some(Number::Float(float)),
            _ => None,
        }
    }

    /// This datum if it is a number or the digits of one, and not an amount or a truth value.
    #[inline]
    pub fn to_bare_number(self) -> Option<Number> {
        let (text, decimal) = match self {
            Self::Null | Self::Bool(_) | Self::Time(_) => return None,
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) => return self.as_number(),
            Self::Text(text) | Self::Json(text) => (text, DecimalMark::Point),
            Self::Numeral(text, decimal) => (text, decimal),
        };
        text.parse().ok().map(Number::Int).or_else(|| {
            match number::bare_spelling(text.trim(), decimal) {
                Spelling::Number(number) => Some(number),
                _ => None,
            }
        })
    }

    pub fn copy_into(self, arena: &Bump) -> Datum<'_> {
        match self {
            Self::Null => Datum::Null,
            Self::Bool(truth) => Datum::Bool(truth),
            Self::Int(int) => Datum::Int(int),
            Self::Decimal(decimal) => Datum::Decimal(decimal),
            Self::Float(float) => Datum::Float(float),
            Self::Time(time) => Datum::Time(time),
            Self::Text(text) => Datum::Text(arena.alloc_str(text)),
            Self::Numeral(text, mark) => Datum::Numeral(arena.alloc_str(text), mark),
            Self::Json(json) => Datum::Json(arena.alloc_str(json)),
        }
    }

    /// Text that was cut from this datum, and so has its decimal mark.
    #[inline]
    pub fn piece(self, text: &'a str) -> Self {
        match self {
            Self::Numeral(_, decimal) if text.contains(['.', ',']) => Self::Numeral(text, decimal),
            _ => Self::Text(text),
        }
    }

    /// Text that is the same number with no mark beside it. It is respelt only if it must be.
    pub fn without_mark(self, arena: &'a Bump) -> Self {
        match (self, self.spelling()) {
            (Self::Numeral(text, mark), spelling @ Spelling::Number(number))
                if mark != DecimalMark::Either && Self::Text(text).spelling() != spelling =>
            {
                Self::from(number).to_text(arena).map_or(self, Self::Text)
            }
            _ => self,
        }
    }

    /// Whether it would pass for a number once its mark is lost, though it could be either of two.
    pub fn is_in_doubt(self) -> bool {
        matches!(self, Self::Numeral(text, DecimalMark::Either)
            if self.spelling() == Spelling::Ambiguous
                && matches!(Self::Text(text).spelling(), Spelling::Number(_)))
    }

    #[inline]
    pub(super) fn spelling(self) -> Spelling {
        match self {
            Self::Null => Spelling::Missing,
            Self::Bool(truth) => Spelling::Number(Number::Int(truth.into())),
            Self::Int(int) => Spelling::Number(Number::Int(int)),
            Self::Decimal(decimal) => Spelling::Number(Number::Decimal(decimal)),
            Self::Time(_) => Spelling::Other,
            Self::Float(float) => Spelling::Number(Number::Float(float)),
            Self::Text(text) | Self::Json(text) => number::spelling_with(text, None),
            Self::Numeral(text, decimal) => number::spelling(text, decimal),
        }
    }

    /// This datum as a condition. `None` is NULL.
    #[inline]
    pub fn to_truth(self) -> Result<Option<bool>, Fault> {
        if let Some(truth) = self.spelled_truth() {
            return Ok(Some(truth));
        }
        let number = self.to_number().map_err(|_| self.fault("is neither true nor false"))?;
        Ok(number.map(|number| number.to_float() != 0.0))
    }

    #[inline]
    pub(super) fn spelled_truth(self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(truth),
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case("false") => Some(false),
            _ => None,
        }
    }

    /// This datum where text is needed. `None` is NULL.
    #[inline]
    pub fn to_text(self, arena: &'a Bump) -> Option<&'a str> {
        Some(match self {
            Self::Null => return None,
            Self::Text(text) | Self::Numeral(text, _) | Self::Json(text) => text,
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
            Self::Int(int) => arena.alloc_str(itoa::Buffer::new().format(int)),
            Self::Decimal(decimal) if decimal.is_fixed() => shown(decimal, arena),
            // As a float is, so that `12.5`, `12.50` and `1.25e1` are one text.
            Self::Decimal(decimal) => match decimal.trimmed() {
                whole if whole.scale() == 0 => shown(format_args!("{whole}.0"), arena),
                trimmed => shown(trimmed, arena),
            },
            Self::Float(float) => shown(format_args!("{float:?}"), arena),
            Self::Time(time) => shown(time, arena),
        })
    }

    /// This datum as a key, in which `42`, `42.0` and `"42"` are the same. `None` is NULL.
    #[inline]
    pub fn to_key(self, arena: &'a Bump) -> Option<&'a str> {
        // Most keys are text, and should not pay for a call.
        if let Self::Text(text) = self { Some(text) } else { self.spell_key(arena) }
    }

    #[inline(never)]
    fn spell_key(self, arena: &'a Bump) -> Option<&'a str> {
        match self {
            // Adding zero turns -0 into 0.
            Self::Float(float) => Some(shown(float + 0.0, arena)),
            Self::Decimal(decimal) => Some(shown(decimal.trimmed(), arena)),
            Self::Json(json) => {
                let mut compact = Vec::new();
                write_compact(json, &mut compact);
                Some(arena.alloc_str(&String::from_utf8_lossy(&compact)))
            }
            other => other.to_text(arena),
        }
    }

    #[cold]
    pub fn fault(self, problem: &str) -> Fault {
        let arena = Bump::new();
        let shown = Datum::to_text(self, &arena).unwrap_or("NULL");
        Fault::new(format!("{} {problem}", Quoted(shown)))
    }

    pub fn write_json(self, out: &mut Vec<u8>) {
        let written = match self {
            Self::Null => serde_json::to_writer(out, &()),
            Self::Bool(truth) => serde_json::to_writer(out, &truth),
            Self::Int(int) => serde_json::to_writer(out, &int),
            Self::Decimal(decimal) => write!(out, "{decimal}").map_err(serde_json::Error::io),
            Self::Float(float) => serde_json::to_writer(out, &float),
            Self::Time(time) => write!(out, "\"{time}\"").map_err(serde_json::Error::io),
            Self::Text(text) | Self::Numeral(text, _) => serde_json::to_writer(out, text),
            Self::Json(json) => return write_compact(json, out),
        };
        written.expect("a Vec takes any write");
    }

    #[inline]
    pub fn encode(datum: Option<Self>, out: &mut Vec<u8>) {
        match datum {
            None => out.push(tag::ABSENT),
            Some(Self::Null) => out.push(tag::NULL),
            Some(Self::Bool(truth)) => out.push(if truth { tag::TRUE } else { tag::FALSE }),
            Some(Self::Int(int)) => tagged(out, tag::INT).put_signed(int),
            Some(Self::Decimal(decimal)) => decimal.encode(tagged(out, tag::DECIMAL)),
            Some(Self::Time(time)) => time.encode(tagged(out, tag::TIME)),
            Some(Self::Float(float)) => tagged(out, tag::FLOAT).put_float(float),
            Some(Self::Text(text) | Self::Numeral(text, _)) => {
                tagged(out, tag::TEXT).put_bytes(text.as_bytes())
            }
            Some(Self::Json(json)) => tagged(out, tag::JSON).put_bytes(json.as_bytes()),
        }
    }

    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Result<Option<Self>, Corrupt> {
        Ok(Some(match reader.byte()? {
            tag::ABSENT => return Ok(None),
            tag::NULL => Self::Null,
            tag::FALSE => Self::Bool(false),
            tag::TRUE => Self::Bool(true),
            tag::INT => Self::Int(reader.signed()?),
            tag::DECIMAL => Self::Decimal(Decimal::decode(reader)?),
            tag::TIME => Self::Time(Time::decode(reader)?),
            tag::FLOAT => Self::Float(reader.float()?),
            tag::TEXT => Self::Text(reader.text()?),
            tag::JSON => Self::Json(reader.text()?),
            _ => return Err(Corrupt),
        }))
    }
}

fn shown(value: impl Display, arena: &Bump) -> &str {
    bumpalo::format!(in arena, "{}", value).into_bump_str()
}

/// Copies valid JSON without the white space between its tokens, so that a value is one line
/// however its record was laid out.
fn write_compact(json: &str, out: &mut Vec<u8>) {
    let mut strings = JsonStrings::default();
    let is_kept = |&byte: &u8| strings.is_inside_after(byte) || !byte.is_ascii_whitespace();
    out.extend(json.bytes().filter(is_kept));
}
