//! Numbers, and text that spells one.

use std::cmp::Ordering;

/// An exact integer or a finite float.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// What a piece of text is where a number is needed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spelling {
    Number(Number),
    /// One of the usual ways to say that there is no number, such as `NA`.
    Missing,
    /// A number that 64 bits cannot hold.
    TooLarge,
    Other,
}

impl Number {
    pub fn to_float(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Float(float) => float,
        }
    }

    /// Compares exactly, also an integer that no float can hold.
    pub fn compare(self, other: Self) -> Ordering {
        let floats = self.to_float().partial_cmp(&other.to_float()).unwrap_or(Ordering::Equal);
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(&right),
            (Self::Int(left), Self::Float(right)) => {
                floats.then(i128::from(left).cmp(&(right as i128)))
            }
            (Self::Float(_), Self::Int(_)) => other.compare(self).reverse(),
            (Self::Float(_), Self::Float(_)) => floats,
        }
    }
}

pub fn spelling(text: &str) -> Spelling {
    let text = text.trim();
    if let Ok(int) = text.parse() {
        return Spelling::Number(Number::Int(int));
    }
    if matches!(text, "" | "NA" | "N/A" | "NULL" | "-") {
        return Spelling::Missing;
    }
    // Rust's own parser also takes `inf` and `NaN`, which are words here.
    let has_digit = text.bytes().any(|byte| byte.is_ascii_digit());
    match text.parse::<f64>() {
        Ok(float) if float.is_finite() && text.contains(['.', 'e', 'E']) => {
            Spelling::Number(Number::Float(float))
        }
        Ok(_) if has_digit => Spelling::TooLarge,
        _ => Spelling::Other,
    }
}
