//! Identifiers that are text to people and compact on the wire.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The text is not a job id, or not a position.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not {0}")]
pub struct InvalidId(&'static str);

/// A job's identity, written as 32 hex digits. It stays the same across restarts and updates.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobId(u128);

impl From<u128> for JobId {
    fn from(bits: u128) -> Self {
        Self(bits)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for JobId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let bits = hex(text).filter(|_| text.len() == 32);
        bits.map(Self).ok_or(InvalidId("a job id (32 hex digits)"))
    }
}

/// A point in a job's log. Treat its text as opaque.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Position((u64, u64));

#[doc(hidden)]
impl Position {
    pub fn new(incarnation: u64, sequence: u64) -> Self {
        Self((incarnation, sequence))
    }

    /// Tells one log from another: sequences of different incarnations cannot be compared.
    pub fn incarnation(self) -> u64 {
        self.0.0
    }

    /// How far into the log this point is. It only rises.
    pub fn sequence(self) -> u64 {
        self.0.1
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:x}", self.incarnation(), self.sequence())
    }
}

impl FromStr for Position {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let part = |digits| u64::try_from(hex(digits)?).ok();
        let parse = |(incarnation, sequence)| Some(Self::new(part(incarnation)?, part(sequence)?));
        let position = text.split_once('-').and_then(parse);
        position.ok_or(InvalidId("a position that a qstate node gave out"))
    }
}

fn hex(digits: &str) -> Option<u128> {
    // `from_str_radix` alone would take a leading sign.
    let only_digits = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(digits, 16).ok().filter(|_| only_digits)
}

macro_rules! text_for_people {
    ($id:ty) => {
        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    self.0.serialize(serializer)
                }
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    let text = String::deserialize(deserializer)?;
                    text.parse().map_err(de::Error::custom)
                } else {
                    Deserialize::deserialize(deserializer).map(Self)
                }
            }
        }
    };
}

text_for_people!(JobId);
text_for_people!(Position);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_id_is_exactly_32_hex_digits() {
        let text = "0488a115d832013edbbd5a6599e49e45";
        assert_eq!(text.parse::<JobId>().unwrap().to_string(), text);
        for wrong in ["bumps", &text[1..], "+488a115d832013edbbd5a6599e49e45"] {
            assert!(wrong.parse::<JobId>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_position_survives_its_text() {
        let position = Position::new(0xfeed, 4096);
        assert_eq!(position.to_string().parse(), Ok(position));
        for wrong in ["", "12", "1-", "1-2-3", "1-10000000000000000"] {
            assert!(wrong.parse::<Position>().is_err(), "{wrong}");
        }
    }
}
