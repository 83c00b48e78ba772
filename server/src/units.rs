//! Sizes as flags and messages spell them.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

const BINARY_UNITS: [(&str, u64); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

/// A number of bytes, written like `512MiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub fn of(bytes: usize) -> Self {
        Self(bytes as u64)
    }

    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size =
            text.parse::<ByteSize>().map_err(|_| "expected a size such as 512MiB or 2GiB")?;
        Ok(Self(size.0))
    }
}

/// As a flag takes it: `64MiB`, where `ByteSize` would show `64.0 MiB`.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match BINARY_UNITS.into_iter().find(|(_, unit)| self.0 >= *unit) {
            Some((name, unit)) if self.0.is_multiple_of(unit) => {
                write!(f, "{}{name}", self.0 / unit)
            }
            Some((name, unit)) => write!(f, "{:.1}{name}", self.0 as f64 / unit as f64),
            None => write!(f, "{}B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_and_print() {
        assert_eq!("512MiB".parse(), Ok(Size(512 << 20)));
        assert_eq!("1.5 gib".parse::<Size>().unwrap().to_string(), "1.5GiB");
        assert_eq!("2MB".parse(), Ok(Size(2_000_000)));
        assert_eq!("17".parse::<Size>().unwrap().to_string(), "17B");
        for wrong in ["", "MiB", "-1KiB", "1 parsec", "1e30", "nan"] {
            assert!(wrong.parse::<Size>().is_err(), "{wrong}");
        }
    }
}
