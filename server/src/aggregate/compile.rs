//! From SQL text to an [`Aggregate`].

use sqlparser::ast::{self, DuplicateTreatment, FunctionArgumentClause, NullTreatment};

use super::{Aggregate, Function};
use crate::expr::{self, Compiler, Datum, Expr};
use crate::text::{self, Invalid, Quoted};

/// Even a list that has spilled keeps its order in its row, which is written whole.
const MAX_LAST_N: i64 = 10_000;

/// Each name, with how it is called.
const USAGE: [(&str, &str); 12] = [
    ("count", "count(*), count(x) or count(distinct x)"),
    ("sum", "sum(x)"),
    ("min", "min(x)"),
    ("max", "max(x)"),
    ("avg", "avg(x)"),
    ("stddev", "stddev(x)"),
    ("first", "first(x) or first(*)"),
    ("last", "last(x) or last(*)"),
    ("last_n", "last_n(x, n), with n from 1 to 10000"),
    ("count_by", "count_by(x)"),
    ("approx_count_distinct", "approx_count_distinct(x)"),
    ("approx_percentile", "approx_percentile(x, 0.99), with a fraction from 0 to 1"),
];

impl Aggregate {
    pub fn names() -> Vec<&'static str> {
        USAGE.map(|(name, _)| name).into()
    }

    pub fn compile(text: &str, compiler: &mut Compiler) -> Result<Self, Invalid> {
        let not_a_call = || {
            format!("{} is not one aggregate, such as count(*), sum(x) or last(x)", Quoted(text))
        };
        let ast::Expr::Function(call) = expr::parse(text)? else { return Err(not_a_call().into()) };
        let name = call.name.to_string().to_lowercase();
        let Some((_, usage)) = USAGE.iter().find(|(known, _)| *known == name) else {
            return Err(text::unknown("aggregate", &name, &Self::names()).into());
        };
        let misused = || format!("{} is not how {name} is called: {usage}", Quoted(text));
        let (list, arguments) = expr::plain_arguments(&call).ok_or_else(misused)?;
        let (argument, parameter) = match arguments[..] {
            [argument] => (argument, None),
            [argument, Some(parameter)] => (argument, Some(compiler.compile(parameter)?)),
            _ => return Err(misused().into()),
        };
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let function = function(&name, is_distinct, parameter).ok_or_else(misused)?;

        let nulls = match list.clauses[..] {
            [] => call.null_treatment,
            [FunctionArgumentClause::IgnoreOrRespectNulls(nulls)] => Some(nulls),
            _ => return Err(misused().into()),
        };
        let keeps_nulls = nulls == Some(NullTreatment::RespectNulls);
        if keeps_nulls && !function.traits().keeps_inputs {
            return Err(format!("RESPECT NULLS is for first, last and last_n, not {name}").into());
        }
        let filter = call.filter.as_deref().map(|filter| compiler.compile(filter)).transpose()?;
        let argument = match argument {
            Some(argument) => Some(compiler.compile(argument)?),
            None if function.traits().keeps_inputs => Some(compiler.whole_event()),
            None if function == Function::Count => {
                filter.is_some().then_some(Expr::Constant(Datum::Bool(true)))
            }
            None => return Err(misused().into()),
        };
        Ok(Self { text: text.trim().to_owned(), function, argument, filter, keeps_nulls })
    }

    /// Whether two calls differ only in how they are written.
    pub fn means_the_same(ours: &str, theirs: &str) -> bool {
        let compile = |text| {
            let mut compiler = Compiler::default();
            let Self { function, argument, filter, keeps_nulls, text: _ } =
                Self::compile(text, &mut compiler).ok()?;
            Some((function, argument, filter, keeps_nulls, compiler.finish()))
        };
        ours == theirs || compile(ours).is_some_and(|ours| Some(ours) == compile(theirs))
    }

    /// Whether two calls have the same kind of accumulator, whatever their arguments.
    pub fn is_stored_alike(ours: &str, theirs: &str) -> bool {
        let function = |text| Some(Self::compile(text, &mut Compiler::default()).ok()?.function);
        function(ours).is_some_and(|ours| Some(ours) == function(theirs))
    }
}

fn function(name: &str, is_distinct: bool, parameter: Option<Expr>) -> Option<Function> {
    Some(match (name, is_distinct, parameter) {
        ("count", false, None) => Function::Count,
        ("count", true, None) => Function::CountDistinct,
        ("sum", false, None) => Function::Sum,
        ("min", _, None) => Function::Min,
        ("max", _, None) => Function::Max,
        ("avg", false, None) => Function::Avg,
        ("stddev", false, None) => Function::Stddev,
        ("first", false, None) => Function::First,
        ("last", false, None) => Function::Last,
        ("last_n", false, Some(Expr::Constant(Datum::Int(n @ 1..=MAX_LAST_N)))) => {
            Function::LastN(n as usize)
        }
        ("count_by", false, None) => Function::CountBy,
        ("approx_count_distinct", _, None) => Function::ApproxCountDistinct,
        ("approx_percentile", false, Some(Expr::Constant(fraction))) => {
            let fraction = fraction.to_number().ok()??.to_float();
            (0.0..=1.0).contains(&fraction).then_some(Function::ApproxPercentile(fraction))?
        }
        _ => return None,
    })
}
