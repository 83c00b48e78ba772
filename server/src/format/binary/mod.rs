//! What the binary formats share.

mod meaning;

use bumpalo::Bump;
pub use meaning::{Meaning, decimal, decimal_of_bytes, double, single, unsigned, uuid};

use super::{Limits, Record, Unreadable};
use crate::expr::{Datum, Fault, Fields, Segment};
use crate::text::{self, Quoted};

/// A point between two records.
#[derive(Debug, Clone, Copy, Default)]
pub struct Place {
    /// No input before it is needed again, but for a header.
    pub offset: u64,
    /// How many records lie before the point.
    pub records: u64,
    /// How far the point is past `offset`, in the framing's own terms.
    pub within: u64,
}

/// The input that has come after a place's offset.
#[derive(Clone, Copy)]
pub struct Unread<'a> {
    pub bytes: &'a [u8],
    /// No more will follow.
    pub is_closed: bool,
}

pub type Next<'a> = Result<Option<Record<'a>>, Unreadable>;

/// Splits binary input into records. It can be made anew at any place that it has reached.
pub trait Framing: Send {
    /// The record after `at`, which it moves past. `None` if more input is needed, or the input has ended.
    fn next<'a>(&'a mut self, input: Unread<'a>, at: &mut Place, arena: &'a Bump) -> Next<'a>;

    /// Shows `visit` the slot of each field that the input has had, if only as NULL.
    fn for_each_seen(&self, visit: &mut dyn FnMut(usize));

    fn shape(&self) -> &dyn Shape;
}

/// A schema, as far as it names fields.
pub trait Shape {
    /// The members of what is at `path`. `None` if it may have any, as a map does, or if nothing is there.
    fn members_at(&self, path: &[Segment]) -> Option<Vec<&str>>;

    /// Says which part of `path` it lacks, if any, and what may have been meant.
    fn lacks(&self, path: &[Segment]) -> Option<String> {
        path.iter().enumerate().find_map(|(depth, segment)| {
            let (Segment::Name(name), members) = (segment, self.members_at(&path[..depth])?) else {
                return None;
            };
            let hint = match text::nearest(name, members.iter().copied()) {
                _ if members.contains(&name.as_str()) => return None,
                Some(nearest) => format!("; did you mean {}?", Quoted(nearest)),
                None if members.is_empty() => String::new(),
                None => format!("; it has {}", Quoted(&members.join(", "))),
            };
            let field = crate::expr::Path(path[..=depth].to_vec()).to_string();
            Some(format!("the schema has no field {}{hint}", Quoted(&field)))
        })
    }

    /// The same for each of a job's fields.
    fn lacking(&self, fields: &Fields) -> Vec<String> {
        fields.named().filter_map(|(_, path)| self.lacks(&path.0)).collect()
    }
}

/// Takes a LEB128 integer. `None` if `input` ends within it, or it is longer than any integer.
#[inline(always)]
pub fn varint(input: &mut &[u8]) -> Option<u64> {
    if let [first @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Some(u64::from(*first));
    }
    let mut number = 0;
    for (index, byte) in input.iter().take(MAX_VARINT_BYTES).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *input = &input[index + 1..];
            return Some(number);
        }
    }
    None
}

pub const MAX_VARINT_BYTES: usize = 10;

#[inline(always)]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[cold]
pub fn in_field(name: &str, fault: Fault) -> Fault {
    Fault::new(format!("in {}: {fault}", Quoted(name)))
}

/// A compound value that is being written as JSON. Its names are not in its record, so it may be far
/// longer than that, and has a record's limit by itself.
pub struct JsonWriter {
    out: Vec<u8>,
    limits: Limits,
}

impl JsonWriter {
    pub fn new(limits: Limits) -> Self {
        Self { out: Vec::with_capacity(256), limits }
    }

    /// `bracket` is `{` or `[`.
    pub fn open(&mut self, bracket: u8) {
        self.separate();
        self.out.push(bracket);
    }

    pub fn close(&mut self, bracket: u8) {
        self.out.push(bracket);
    }

    pub fn name(&mut self, name: &str) -> Result<(), Fault> {
        self.value(Datum::Text(name))?;
        self.out.push(b':');
        Ok(())
    }

    pub fn value(&mut self, datum: Datum) -> Result<(), Fault> {
        self.check_length()?;
        self.separate();
        match datum {
            // With the `Z` that it is shown with, it would be read back as an instant.
            Datum::Time(time) if let Some(wall) = time.unzoned_wall() => {
                Datum::Text(&wall.to_string()).write_json(&mut self.out)
            }
            _ => datum.write_json(&mut self.out),
        }
        Ok(())
    }

    fn separate(&mut self) {
        if !matches!(self.out.last(), None | Some(b'{' | b'[' | b':')) {
            self.out.push(b',');
        }
    }

    fn check_length(&self) -> Result<(), Fault> {
        if self.out.len() > self.limits.max_record_bytes {
            Err(self.limits.too_long())
        } else {
            Ok(())
        }
    }

    pub fn finish(self, arena: &Bump) -> Result<Datum<'_>, Fault> {
        self.check_length()?;
        let json = str::from_utf8(&self.out).expect("JSON is written as UTF-8");
        crate::expr::json::datum(arena.alloc_str(json), arena)
    }
}
