//! From SQL text to [`Aggregates`].

use sqlparser::ast::{self, DuplicateTreatment, FunctionArgumentClause, NullTreatment};

use super::call::{Aggregate, Input};
use super::function::Function;
use super::row::{Aggregates, Field};
use crate::expr::{self, Compiler, Datum, Expr, Number};
use crate::text::{Invalid, Quoted};
use crate::time;

/// Even a list that has spilled keeps its order in its row, which is written whole.
const MAX_LIST: i64 = 10_000;
const MAX_TOP: i64 = 1000;
const MAX_BOUNDS: usize = 1000;

/// Each name, with how it is called.
const USAGE: [(&str, &str); 23] = [
    ("count", "count(*), count(x) or count(distinct x)"),
    ("sum", "sum(x)"),
    ("min", "min(x)"),
    ("max", "max(x)"),
    ("avg", "avg(x)"),
    ("stddev", "stddev(x)"),
    ("variance", "variance(x)"),
    ("bool_and", "bool_and(x)"),
    ("bool_or", "bool_or(x)"),
    ("first", "first(x) or first(*)"),
    ("last", "last(x) or last(*)"),
    ("last_n", "last_n(x, n), with n from 1 to 10000"),
    ("lag", "lag(x) or lag(x, n), with n from 1 to 10000"),
    ("min_by", "min_by(x, by)"),
    ("max_by", "max_by(x, by)"),
    ("count_by", "count_by(x)"),
    ("top_k", "top_k(x, k), with k from 1 to 1000"),
    ("histogram", "histogram(x, [10, 100]), with up to 1000 numbers that rise"),
    ("decayed_count", "decayed_count('1h'), with a half-life that is more than zero"),
    ("decayed_sum", "decayed_sum(x, '1h'), with a half-life that is more than zero"),
    ("decayed_avg", "decayed_avg(x, '1h'), with a half-life that is more than zero"),
    ("approx_count_distinct", "approx_count_distinct(x)"),
    ("approx_percentile", "approx_percentile(x, 0.99), with a fraction from 0 to 1"),
];

pub fn aggregate_names() -> Vec<&'static str> {
    USAGE.map(|(name, _)| name).into()
}

/// One field of a value, before it has its columns.
pub struct CompiledField {
    /// `None` if the field is its one call.
    formula: Option<Expr>,
    calls: Vec<Aggregate>,
}

impl CompiledField {
    pub fn compile(text: &str, compiler: &mut Compiler) -> Result<Self, Invalid> {
        compiler.aggregates = aggregate_names();
        let parsed = expr::parse(text)?;
        let (formula, calls) = compiler.compile_over_aggregates(&parsed)?;
        if calls.is_empty() {
            return Err(format!(
                "{} has no aggregate, such as count(*), sum(x) or last(x)",
                Quoted(text)
            )
            .into());
        }
        let is_call = formula == Expr::Slot(0);
        let is_as_written = is_call && matches!(parsed, ast::Expr::Function(_));
        let spelling = |call: &ast::Function| {
            if is_as_written { text.trim().to_owned() } else { call.to_string() }
        };
        let calls = calls.iter().map(|call| Aggregate::compile(call, spelling(call), compiler));
        Ok(Self { calls: calls.collect::<Result<_, _>>()?, formula: (!is_call).then_some(formula) })
    }

    fn compile_alone(text: &str) -> Option<(Self, expr::Fields)> {
        let mut compiler = Compiler::default();
        Some((Self::compile(text, &mut compiler).ok()?, compiler.finish()))
    }

    /// Whether two fields, or two calls, differ only in how they are written.
    pub fn means_the_same(ours: &str, theirs: &str) -> bool {
        let both = || Self::compile_alone(ours).zip(Self::compile_alone(theirs));
        ours == theirs
            || both().is_some_and(|((a, a_reads), (b, b_reads))| {
                (a.formula, a_reads) == (b.formula, b_reads)
                    && a.calls.iter().zip(&b.calls).all(|(a, b)| a.is_like(b))
            })
    }

    /// `None` unless `text` is one call. Two calls of one function have the same kind of accumulator,
    /// whatever their arguments.
    pub fn function_of(text: &str) -> Option<Function> {
        let (field, _) = Self::compile_alone(text)?;
        field.formula.is_none().then(|| field.calls[0].function)
    }
}

impl Aggregates {
    /// A field that is one call has a column to itself, in their order, as version 1 stores them. A
    /// formula uses those, and adds what more it needs.
    pub fn of(fields: Vec<CompiledField>, names: Option<Vec<String>>) -> Self {
        let whole = fields.iter().filter(|field| field.formula.is_none());
        let mut columns = Vec::from_iter(whole.flat_map(|field| field.calls.clone()));
        let mut own_columns = 0..;
        let mut column_of = |call: Aggregate| {
            columns.iter().position(|known| known.is_like(&call)).unwrap_or_else(|| {
                columns.push(call);
                columns.len() - 1
            })
        };
        let fields =
            Vec::from_iter(fields.into_iter().map(
                |CompiledField { formula, calls }| match formula {
                    None => Field::Column(own_columns.next().unwrap_or_default()),
                    Some(formula) => {
                        Field::Formula(formula, calls.into_iter().map(&mut column_of).collect())
                    }
                },
            ));
        Self::new(columns, fields, names)
    }
}

impl Aggregate {
    fn compile(
        call: &ast::Function,
        text: String,
        compiler: &mut Compiler,
    ) -> Result<Self, Invalid> {
        let name = call.name.to_string().to_lowercase();
        let usage = USAGE.iter().find(|(known, _)| *known == name).map_or("", |it| it.1);
        let misused = || format!("{} is not how {name} is called: {usage}", Quoted(&text));
        let (list, arguments) = expr::plain_arguments(call).ok_or_else(misused)?;
        let one = ast::Expr::value(ast::Value::Number("1".into(), false));
        let (argument, parameter) = match arguments[..] {
            [Some(half_life)] if name == "decayed_count" => (Some(&one), Some(half_life)),
            _ if name == "decayed_count" => return Err(misused().into()),
            [argument] => (argument, None),
            [argument, Some(parameter)] => (argument, Some(parameter)),
            _ => return Err(misused().into()),
        };
        let mut input = Input::default();
        let parameter = parameter.map(|it| compiler.compile(it)).transpose()?;
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let function = function(&name, is_distinct, parameter, &mut input).ok_or_else(misused)?;

        let nulls = match list.clauses[..] {
            [] => call.null_treatment,
            [FunctionArgumentClause::IgnoreOrRespectNulls(nulls)] => Some(nulls),
            _ => return Err(misused().into()),
        };
        input.keeps_nulls = nulls == Some(NullTreatment::RespectNulls);
        if input.keeps_nulls && !function.traits().keeps_inputs {
            return Err(format!(
                "RESPECT NULLS is for first, last, last_n, lag, min_by and max_by, not {name}"
            )
            .into());
        }
        input.filter = call.filter.as_deref().map(|filter| compiler.compile(filter)).transpose()?;
        input.argument = match argument {
            Some(argument) => Some(compiler.compile(argument)?),
            None if function.traits().keeps_inputs => Some(compiler.whole_event()),
            None if function == Function::Count => {
                input.filter.is_some().then_some(Expr::Constant(Datum::Bool(true)))
            }
            None => return Err(misused().into()),
        };
        if let Some(argument) = input.argument.as_ref().filter(|_| function.takes_numbers()) {
            Compiler::check_number(argument, &name)?;
        }
        Ok(Self { text, function, input })
    }
}

/// `parameter` is the second argument. What events need of it goes into `input`.
fn function(
    name: &str,
    is_distinct: bool,
    parameter: Option<Expr>,
    input: &mut Input,
) -> Option<Function> {
    let half_life = |text: &str| time::duration(text).ok().filter(|it| *it > 0);
    Some(match (name, is_distinct, parameter) {
        ("count", false, None) => Function::Count,
        ("count", true, None) => Function::CountDistinct,
        ("sum", false, None) => Function::Sum,
        ("min", _, None) => Function::Min,
        ("max", _, None) => Function::Max,
        ("avg", false, None) => Function::Avg,
        ("stddev", false, None) => Function::Stddev,
        ("variance", false, None) => Function::Variance,
        ("bool_and", _, None) => Function::BoolAnd,
        ("bool_or", _, None) => Function::BoolOr,
        ("first", false, None) => Function::First,
        ("last", false, None) => Function::Last,
        ("last_n", false, Some(Expr::Constant(Datum::Int(n @ 1..=MAX_LIST)))) => {
            Function::LastN(n as usize)
        }
        ("lag", false, None) => Function::Lag(1),
        ("lag", false, Some(Expr::Constant(Datum::Int(n @ 1..=MAX_LIST)))) => {
            Function::Lag(n as usize)
        }
        ("min_by" | "max_by", false, by @ Some(_)) => {
            input.by = by;
            if name == "min_by" { Function::MinBy } else { Function::MaxBy }
        }
        ("count_by", false, None) => Function::CountBy,
        ("top_k", false, Some(Expr::Constant(Datum::Int(k @ 1..=MAX_TOP)))) => {
            Function::TopK(k as usize)
        }
        ("histogram", false, Some(list)) => {
            input.bounds = bounds(&list)?;
            Function::Histogram(input.bounds.len() + 1)
        }
        ("decayed_count", false, Some(Expr::Text(text))) => {
            Function::DecayedCount(half_life(&text)?)
        }
        ("decayed_sum", false, Some(Expr::Text(text))) => Function::DecayedSum(half_life(&text)?),
        ("decayed_avg", false, Some(Expr::Text(text))) => Function::DecayedAvg(half_life(&text)?),
        ("approx_count_distinct", _, None) => Function::ApproxCountDistinct,
        ("approx_percentile", false, Some(Expr::Constant(fraction))) => {
            let fraction = fraction.to_number().ok()??.to_float();
            (0.0..=1.0).contains(&fraction).then_some(Function::ApproxPercentile(fraction))?
        }
        _ => return None,
    })
}

fn bounds(list: &Expr) -> Option<Vec<Number>> {
    let number =
        |item: &Expr| if let Expr::Constant(datum) = item { datum.as_number() } else { None };
    let bounds: Vec<_> = list.items()?.iter().map(number).collect::<Option<_>>()?;
    let rise = bounds.is_sorted_by(|a, b| a.compare(*b).is_lt());
    (rise && (1..=MAX_BOUNDS).contains(&bounds.len())).then_some(bounds)
}
