//! From SQL text to an [`Aggregate`].

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::{Aggregate, Function};
use crate::expr::{self, Compiler};
use crate::text::{self, Quoted};

const NAMES: [&str; 6] = ["count", "sum", "min", "max", "avg", "last"];

impl Aggregate {
    pub fn compile(text: &str, compiler: &mut Compiler) -> Result<Self, String> {
        let not_a_call = || format!("{} is not an aggregate such as count(*)", Quoted(text));
        let ast::Expr::Function(call) = expr::parse(text)? else { return Err(not_a_call()) };
        let FunctionArguments::List(list) = &call.args else { return Err(not_a_call()) };
        let name = call.name.to_string().to_lowercase();
        let function = match name.as_str() {
            "count" => Function::Count,
            "sum" => Function::Sum,
            "min" => Function::Min,
            "max" => Function::Max,
            "avg" => Function::Avg,
            "last" => Function::Last,
            _ => return Err(text::unknown("aggregate", &name, &NAMES)),
        };
        let is_plain = call.filter.is_none() && list.duplicate_treatment.is_none();
        let argument = match (function, list.args.as_slice()) {
            _ if !is_plain => return Err(format!("{name} takes a field and nothing else")),
            (_, [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))]) => {
                Some(compiler.compile(argument)?)
            }
            (Function::Count, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => None,
            (Function::Last, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => {
                Some(compiler.whole_event())
            }
            _ => return Err(format!("{name} takes one field")),
        };
        Ok(Self { text: text.trim().to_owned(), function, argument })
    }
}
