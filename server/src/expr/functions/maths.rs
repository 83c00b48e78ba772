//! Functions of numbers. One that has no finite result, as `sqrt(-1)` and `ln(0)` do not, gives NULL.

use super::builtin::Kind::{self, Any};
use super::builtin::{Builtin, Call, Outcome};
use crate::expr::number::Rounding;
use crate::expr::operators::Arithmetic;
use crate::expr::{Datum, Decimal, Number};

const EARTH_RADIUS_KM: f64 = 6371.0;
const N: Kind = Kind::Number;

#[rustfmt::skip]
pub const FUNCTIONS: &[Builtin] = &[
    Builtin::new("abs", &[Any], N, abs),
    Builtin::new("round", &[Any, Any], N, rounded).optional(1),
    Builtin::new("floor", &[N], N, |it| to_whole(it, Rounding::Floor, f64::floor)),
    Builtin::new("ceil", &[N], N, |it| to_whole(it, Rounding::Ceiling, f64::ceil)),
    Builtin::new("sign", &[N], N, |it| Ok(it.number(0)?.map(|it| Datum::Int(it.compare(Number::Int(0)) as i64)))),
    Builtin::new("sqrt", &[N], N, |it| finite(it.float(0)?.map(f64::sqrt))),
    Builtin::new("pow", &[N, N], N, |it| finite(it.float(0)?.zip(it.float(1)?).map(|(base, power)| base.powf(power)))),
    Builtin::new("exp", &[N], N, |it| finite(it.float(0)?.map(f64::exp))),
    Builtin::new("ln", &[N], N, |it| finite(it.float(0)?.map(f64::ln))),
    Builtin::new("log10", &[N], N, |it| finite(it.float(0)?.map(f64::log10))),
    Builtin::new("distance_km", &[N, N, N, N], N, distance_km),
];

fn finite(result: Option<f64>) -> Outcome<'static> {
    Ok(result.filter(|it| it.is_finite()).map(Datum::Float))
}

fn abs<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    match call.number(0)? {
        Some(number) if number.to_float() < 0.0 => {
            Arithmetic::Subtract.apply(Datum::Int(0), number.into()).map(Some)
        }
        number => Ok(number.map(Datum::from)),
    }
}

fn to_whole<'a>(call: Call<'_, 'a>, rounding: Rounding, of_float: fn(f64) -> f64) -> Outcome<'a> {
    Ok(call.number(0)?.and_then(|number| match number {
        Number::Int(int) => Some(Datum::Int(int)),
        Number::Decimal(decimal) => {
            decimal.rounded(0, rounding).map(Decimal::fixed).map(Datum::Decimal)
        }
        Number::Float(float) => Some(Datum::Float(of_float(float))),
    }))
}

fn rounded<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let overflow = || call.arguments[0].fault("overflows when rounded");
    let rounded = |(number, places)| round(number, places).ok_or_else(overflow);
    call.number(0)?.zip(call.whole_or(1, 0)?).map(rounded).transpose()
}

/// Halves go away from zero. `None` if the result does not fit.
fn round(number: Number, places: i64) -> Option<Datum<'static>> {
    let digits = places.unsigned_abs().min(30) as u32;
    match number {
        Number::Int(int) if places >= 0 => Some(Datum::Int(int)),
        Number::Int(int) => {
            let (int, unit) = (i128::from(int), 10i128.pow(digits));
            i64::try_from((int + int.signum() * unit / 2) / unit * unit).ok().map(Datum::Int)
        }
        Number::Decimal(decimal) => {
            (decimal.rounded(places, Rounding::HalfAway).map(Datum::Decimal))
                .or_else(|| round(Number::Float(decimal.to_float()), places))
        }
        Number::Float(float) => {
            let unit = 10f64.powi(digits as i32);
            if places < 0 {
                let rounded = (float / unit).round() * unit;
                return rounded.is_finite().then_some(Datum::Float(rounded));
            }
            let scaled = float * unit;
            // Scaling can itself round up to a half, as it does for 2.675, which is really 2.67499…
            let is_false_half =
                scaled.fract().abs() == 0.5 && float.mul_add(unit, -scaled) * scaled < 0.0;
            let whole = if is_false_half { scaled.trunc() } else { scaled.round() };
            Some(Datum::Float(if scaled.abs() < 2f64.powi(52) { whole / unit } else { float }))
        }
    }
}

/// Along a great circle, by the haversine formula.
fn distance_km<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let mut radians = [0.0; 4];
    for (index, angle) in radians.iter_mut().enumerate() {
        let Some(degrees) = call.float(index)? else { return Ok(None) };
        match index % 2 {
            0 if degrees.abs() > 90.0 => {
                return Err(call.arguments[index].fault("is not a latitude"));
            }
            1 if degrees.abs() > 360.0 => {
                return Err(call.arguments[index].fault("is not a longitude"));
            }
            _ => *angle = degrees.to_radians(),
        }
    }
    let [lat1, lon1, lat2, lon2] = radians;
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let share = haversine(lat2 - lat1) + lat1.cos() * lat2.cos() * haversine(lon2 - lon1);
    finite(Some(2.0 * EARTH_RADIUS_KM * share.sqrt().min(1.0).asin()))
}
