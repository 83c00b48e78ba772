//! The inputs of `min`, `max`, `min_by` and `max_by`, as elements whose bytes sort the best first.
//!
//! ```text
//! element    rank, inverted for a maximum; the rest; the rest's length, in 4 bytes
//! rest       the input; or for `min_by` and `max_by`, the row's time, `by` and the input
//! rank       1, 2 or 3 for a number's sign, its exponent and its digits; 4 and a time; 5 and a time of day;
//!            6 and other text. No rank is the start of another
//! ```

use crate::aggregate::accumulator::Accumulator;
use crate::aggregate::function::Function;
use crate::binary::{Corrupt, Reader};
use crate::expr::order::TextRank;
use crate::expr::{Datum, Number};
use crate::time::Millis;

pub fn is_for(function: Function) -> bool {
    matches!(function, Function::Min | Function::Max | Function::MinBy | Function::MaxBy)
}

pub fn element(function: Function, input: Datum, by: Option<Datum>, time: Millis) -> Box<[u8]> {
    let mut element = Vec::with_capacity(48);
    write_rank(by.unwrap_or(input), &mut element);
    if matches!(function, Function::Max | Function::MaxBy) {
        invert(&mut element);
    }
    let rank_bytes = element.len();
    if by.is_some() {
        element.extend((time ^ i64::MIN).to_be_bytes());
        Datum::encode(by, &mut element);
    }
    Datum::encode(Some(input), &mut element);
    element.extend(((element.len() - rank_bytes) as u32).to_le_bytes());
    element.into()
}

/// The element that `accumulator` shows, unless it is empty.
pub fn element_in(
    function: Function,
    accumulator: &Accumulator,
) -> Result<Option<Box<[u8]>>, Corrupt> {
    Ok(match accumulator {
        Accumulator::Best(best) => {
            Some(element(function, best.pick.datum()?, Some(best.by.datum()?), best.pick.time))
        }
        other => other.extreme().map(|extreme| element(function, extreme, None, 0)),
    })
}

/// The accumulator that has only `element`.
pub fn accumulator_of(function: Function, element: &[u8]) -> Result<Accumulator, Corrupt> {
    let (element, length) = element.split_last_chunk().ok_or(Corrupt)?;
    let start = element.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or(Corrupt)?;
    let (mut rest, mut accumulator) = (Reader::new(&element[start..]), Accumulator::Empty);
    if matches!(function, Function::Min | Function::Max) {
        function.add(&mut accumulator, Datum::decode(&mut rest)?.ok_or(Corrupt)?, 0);
    } else {
        let time = i64::from_be_bytes(rest.array()?) ^ i64::MIN;
        let (by, input) =
            Datum::decode(&mut rest)?.zip(Datum::decode(&mut rest)?).ok_or(Corrupt)?;
        function.add_by(&mut accumulator, input, by, time)?;
    }
    Ok(accumulator)
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// In the order of [`rank`](crate::expr::order::rank).
fn write_rank(datum: Datum, out: &mut Vec<u8>) {
    let rank = match datum {
        Datum::Text(text) => TextRank::of(text),
        Datum::Time(time) => TextRank::Time(i128::from(time.millis()) * 1_000_000),
        number => return write_number(number.as_number().unwrap_or(Number::Int(0)), out),
    };
    match rank {
        TextRank::Time(nanos) => {
            out.extend([4].into_iter().chain((nanos ^ i128::MIN).to_be_bytes()))
        }
        TextRank::TimeOfDay(nanos) => out.extend([5].into_iter().chain(nanos.to_be_bytes())),
        // UTF-8 has no byte 255.
        TextRank::Other(text) => {
            out.extend([6].into_iter().chain(text.bytes().map(|byte| byte + 1)).chain([0]))
        }
    }
}

fn write_number(number: Number, out: &mut Vec<u8>) {
    let (units, scale) = match number {
        Number::Int(int) => (int.into(), 0),
        Number::Decimal(decimal) => (decimal.units(), decimal.scale() as i32),
        Number::Float(float) => {
            let text = format!("{float:e}");
            let (mantissa, exponent) = text.split_once('e').expect("it has an exponent");
            let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
            (mantissa.replace('.', "").parse().unwrap_or(0), places - exponent.parse().unwrap_or(0))
        }
    };
    out.push((2 + i128::signum(units)) as u8);
    if units != 0 {
        let (mut buffer, start) = (itoa::Buffer::new(), out.len());
        let digits = buffer.format(units.unsigned_abs());
        out.extend(((digits.len() as i32 - scale) as i16 ^ i16::MIN).to_be_bytes());
        out.extend(digits.trim_end_matches('0').bytes().chain([0]));
        if units < 0 {
            invert(&mut out[start..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;
    use itertools::Itertools;

    use super::*;
    use crate::expr::json;

    #[test]
    fn elements_sort_as_their_inputs_and_give_them_back() {
        let ascending = r#"[-1e300, -100, -99.5, -1.25, -1.2, -1e-7, 0, 0.001, 0.01, 1, 1.2, 1.25, 9, 10, 1.5e10,
            9007199254740992, 9007199254740993, 1e300, "1969-01-01", "2024-03-05T14:00:00+02:00", "2024-03-05T13:00:00Z",
            "9:00", "10:00", "", "a", "ab", "b", "é"]"#;
        let arena = Bump::new();
        let inputs = Vec::from_iter(
            json::items(ascending).unwrap().map(|it| json::datum(it, &arena).unwrap()),
        );
        for (less, more) in inputs.iter().tuple_windows() {
            let of = |function, input: &Datum| element(function, *input, None, 0);
            assert!(of(Function::Min, less) < of(Function::Min, more), "{less:?} {more:?}");
            assert!(of(Function::Max, less) > of(Function::Max, more), "{less:?} {more:?}");
            let by = element(Function::MaxBy, *less, Some(*more), -5);
            assert_eq!(
                element_in(Function::MaxBy, &accumulator_of(Function::MaxBy, &by).unwrap())
                    .unwrap(),
                Some(by)
            );
            assert_eq!(
                accumulator_of(Function::Max, &of(Function::Max, less)).unwrap().extreme(),
                Some(*less)
            );
        }
    }
}
