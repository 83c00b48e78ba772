//! From a syntax tree to an [`Expr`], refusing whatever evaluation does not support.

pub mod parse;
mod patterns;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use patterns::Patterns;
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator as Op, FunctionArg, FunctionArgExpr, UnaryOperator,
};

use super::functions::Function;
use super::like::{Like, LikeOptions};
use super::operators::{Arithmetic, Comparison, Type};
use super::{Datum, Expr, Fields, Path, Segment};
use crate::text::{self, Invalid, Quoted};

/// Keeps compilation and evaluation well within a thread's stack.
const MAX_DEPTH: usize = 100;

type Compiled<T = Expr> = Result<T, Invalid>;

/// Some slots, which are known once all of a job's expressions are compiled.
pub type LaterReads = Arc<OnceLock<BTreeSet<usize>>>;

/// Compiles the expressions of one job in the order that they run, and collects the fields that
/// they use.
#[derive(Default)]
pub struct Compiler {
    fields: Fields,
    /// The fields that the steps so far have set, with their slots.
    set: Vec<(String, usize)>,
    /// How often the expressions so far have read one of those.
    pub reads_of_set_fields: usize,
    /// For each call of [`Self::later_reads`]: the first slot that is set after it, the slots
    /// read since, and where they go.
    watches: Vec<(usize, BTreeSet<usize>, LaterReads)>,
    depth: usize,
    pub patterns: Patterns,
    /// Their names, for the message when one is used as a function.
    pub aggregates: Vec<&'static str>,
}

impl Compiler {
    pub fn compile_text(&mut self, text: &str) -> Compiled {
        self.compile(&super::parse(text)?)
    }

    pub fn compile(&mut self, expr: &ast::Expr) -> Compiled {
        if self.depth == MAX_DEPTH {
            return Err(format!(
                "the expression is more than {MAX_DEPTH} levels deep; IN (…) takes a list of any length"
            ).into());
        }
        self.depth += 1;
        let compiled = self.compile_node(expr);
        self.depth -= 1;
        compiled
    }

    /// An expression for the whole event, as a JSON object.
    pub fn whole_event(&mut self) -> Expr {
        let record = self.fields.slot_of(Path::default());
        if self.set.is_empty() { Expr::Slot(record) } else { Expr::Event(record, self.set.clone()) }
    }

    /// The slot in which a step sets the field `name`. From now on the name means that slot.
    pub fn define(&mut self, name: &str) -> usize {
        let slot = self.fields.new_slot(None);
        self.set.retain(|(earlier, _)| earlier != name);
        self.set.push((name.to_owned(), slot));
        slot
    }

    /// The fields, of the record or of the steps so far, that the expressions from now on read.
    pub fn later_reads(&mut self) -> LaterReads {
        let reads = LaterReads::default();
        self.watches.push((self.fields.slot_count(), BTreeSet::new(), reads.clone()));
        reads
    }

    pub fn finish(self) -> Fields {
        for (_, slots, reads) in self.watches {
            reads.get_or_init(|| slots);
        }
        self.fields
    }

    fn compile_node(&mut self, expr: &ast::Expr) -> Compiled {
        use ast::Expr as Sql;
        let not_if = |negated: bool, expr| if negated { Expr::Not(Box::new(expr)) } else { expr };
        Ok(match expr {
            Sql::Identifier(_) | Sql::CompoundIdentifier(_) | Sql::CompoundFieldAccess { .. } => {
                self.field(expr)?
            }
            Sql::Value(value) => literal(&value.value, "")?,
            Sql::Nested(inner) => self.compile(inner)?,
            Sql::UnaryOp { op, expr: inner } => self.unary(*op, inner)?,
            Sql::BinaryOp { left, op, right } => self.binary(op, left, right)?,
            Sql::IsNull(inner) => Expr::IsNull(self.boxed(inner)?),
            Sql::IsNotNull(inner) => not_if(true, Expr::IsNull(self.boxed(inner)?)),
            Sql::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                not_if(*negated, Expr::In(self.boxed(expr)?, self.all(list)?))
            }
            Sql::Between { expr, negated, low, high } => {
                let parts = [self.compile(expr)?, self.compile(low)?, self.compile(high)?];
                not_if(*negated, Expr::Between(Box::new(parts)))
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let ignores_case = matches!(expr, Sql::ILike { .. });
                not_if(*negated, self.like(text, pattern, escape_char.as_deref(), ignores_case)?)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.boxed(operand)).transpose()?;
                let mut arms = Vec::new();
                for ast::CaseWhen { condition, result } in conditions {
                    arms.push([self.compile(condition)?, self.compile(result)?]);
                }
                let null = Ok(Expr::Constant(Datum::Null));
                let otherwise = else_result.as_ref().map_or(null, |expr| self.compile(expr))?;
                Expr::Case { operand, arms, otherwise: Box::new(otherwise) }
            }
            Sql::Cast { kind, expr, data_type, format: None } => Expr::Cast {
                expr: self.boxed(expr)?,
                to: type_of(data_type)?,
                or_null: *kind == ast::CastKind::TryCast,
            },
            Sql::Function(call) => self.call(call)?,
            _ => return Err(unsupported(expr)),
        })
    }

    fn boxed(&mut self, expr: &ast::Expr) -> Compiled<Box<Expr>> {
        self.compile(expr).map(Box::new)
    }

    fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Compiled<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.compile(expr)).collect()
    }

    fn field(&mut self, expr: &ast::Expr) -> Compiled {
        let mut path = Vec::new();
        push_path(expr, &mut path).ok_or_else(|| {
            format!("{} is not a field, such as actor.login or tags[0]", Quoted(&expr.to_string()))
        })?;
        let is_first = |name: &String| matches!(&path[0], Segment::Name(first) if first == name);
        let set = self.set.iter().find(|(name, _)| is_first(name));
        self.reads_of_set_fields += usize::from(set.is_some());
        let (slot, inside) = match set {
            Some((_, slot)) => (*slot, path.split_off(1)),
            None => (self.fields.slot_of(Path(path)), Vec::new()),
        };
        for (first_later, slots, _) in &mut self.watches {
            if set.is_none() || slot < *first_later {
                slots.insert(slot);
            }
        }
        Ok(if inside.is_empty() { Expr::Slot(slot) } else { Expr::Inside(slot, inside) })
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &ast::Expr) -> Compiled {
        let from_zero = |operator, operand| {
            Expr::Arithmetic(operator, Box::new([Expr::Constant(Datum::Int(0)), operand]))
        };
        Ok(match (operator, operand) {
            // The least integer has no positive twin to negate.
            (UnaryOperator::Minus, ast::Expr::Value(value))
                if matches!(value.value, ast::Value::Number(..)) =>
            {
                literal(&value.value, "-")?
            }
            (UnaryOperator::Minus, _) => from_zero(Arithmetic::Subtract, self.compile(operand)?),
            (UnaryOperator::Plus, _) => from_zero(Arithmetic::Add, self.compile(operand)?),
            (UnaryOperator::Not, _) => Expr::Not(self.boxed(operand)?),
            _ => return Err(unsupported(operator)),
        })
    }

    fn binary(&mut self, operator: &Op, left: &ast::Expr, right: &ast::Expr) -> Compiled {
        let pair = Box::new([self.compile(left)?, self.compile(right)?]);
        Ok(match operator {
            Op::Plus => Expr::Arithmetic(Arithmetic::Add, pair),
            Op::Minus => Expr::Arithmetic(Arithmetic::Subtract, pair),
            Op::Multiply => Expr::Arithmetic(Arithmetic::Multiply, pair),
            Op::Divide => Expr::Arithmetic(Arithmetic::Divide, pair),
            Op::Modulo => Expr::Arithmetic(Arithmetic::Remainder, pair),
            Op::Eq => Expr::Comparison(Comparison::Equal, pair),
            Op::NotEq => Expr::Comparison(Comparison::NotEqual, pair),
            Op::Lt => Expr::Comparison(Comparison::Less, pair),
            Op::LtEq => Expr::Comparison(Comparison::LessOrEqual, pair),
            Op::Gt => Expr::Comparison(Comparison::Greater, pair),
            Op::GtEq => Expr::Comparison(Comparison::GreaterOrEqual, pair),
            Op::And => Expr::And(pair),
            Op::Or => Expr::Or(pair),
            Op::StringConcat => Expr::Concatenation(match *pair {
                [Expr::Concatenation(parts), last] => parts.into_iter().chain([last]).collect(),
                pair => pair.into(),
            }),
            _ => return Err(unsupported(operator)),
        })
    }

    fn like(
        &mut self,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
        ignores_case: bool,
    ) -> Compiled {
        let escape = match escape.map(|escape| self.compile(escape)).transpose()? {
            None => None,
            Some(Expr::Text(escape)) if escape.chars().count() == 1 => escape.chars().next(),
            Some(_) => return Err("ESCAPE takes one character in quotes".into()),
        };
        let (options, text) = (LikeOptions { ignores_case, escape }, self.compile(text)?);
        let (function, arguments) = match self.compile(pattern)? {
            Expr::Text(pattern) => (Function::Matches(Like::new(&pattern, options)), vec![text]),
            pattern => (Function::Like(options), vec![text, pattern]),
        };
        Ok(Expr::Call(Box::new(function), arguments))
    }

    fn call(&mut self, call: &ast::Function) -> Compiled {
        let name = call.name.to_string().to_lowercase();
        let named = Function::NAMED.into_iter().find(|(known, ..)| *known == name);
        let counts = match (&named, name.as_str()) {
            (Some((.., counts)), _) => counts.clone(),
            (None, "coalesce") => 1..=usize::MAX,
            (None, "regexp_extract") => 2..=3,
            (None, name) if self.aggregates.contains(&name) => {
                let why = "is an aggregate, which can only be a whole value of a state";
                return Err(format!("'{name}' {why}").into());
            }
            _ => {
                let names = Function::NAMED.map(|(name, ..)| name);
                let names = [&names[..], &["coalesce", "regexp_extract"]].concat();
                return Err(text::unknown("function", &name, &names).into());
            }
        };
        let is_plain = |(list, _): &(&ast::FunctionArgumentList, _)| {
            list.duplicate_treatment.is_none()
                && list.clauses.is_empty()
                && call.filter.is_none()
                && call.null_treatment.is_none()
        };
        let arguments = plain_arguments(call)
            .filter(is_plain)
            .and_then(|(_, all)| all.into_iter().collect::<Option<Vec<_>>>());
        let arguments = self.all(arguments.ok_or_else(|| unsupported(call))?)?;
        if !counts.contains(&arguments.len()) {
            let wanted = match counts.into_inner() {
                (least, usize::MAX) => format!("{least} or more arguments"),
                (1, 1) => "1 argument".to_owned(),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} or {most} arguments"),
            };
            return Err(format!("{name} takes {wanted}, not {}", arguments.len()).into());
        }
        match named {
            Some((_, function, _)) => Ok(Expr::Call(Box::new(function), arguments)),
            None if name == "coalesce" => Ok(Expr::Coalesce(arguments)),
            None => regexp_extract(arguments, &mut self.patterns),
        }
    }
}

/// The argument list of an ordinary call, and each argument's expression, or `None` for `*`.
pub fn plain_arguments(
    call: &ast::Function,
) -> Option<(&ast::FunctionArgumentList, Vec<Option<&ast::Expr>>)> {
    let ast::FunctionArguments::List(list) = &call.args else { return None };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(Some(expr)),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Some(None),
        _ => None,
    });
    let is_ordinary = call.over.is_none()
        && call.within_group.is_empty()
        && call.parameters == ast::FunctionArguments::None;
    Some((list, arguments.collect::<Option<_>>().filter(|_| is_ordinary)?))
}

fn regexp_extract(mut arguments: Vec<Expr>, patterns: &mut Patterns) -> Compiled {
    let Expr::Text(pattern) = &arguments[1] else {
        return Err("the pattern of regexp_extract must be text in single quotes".into());
    };
    let pattern = patterns.compile(pattern)?;
    let last_group = pattern.captures_len() - 1;
    let group = match arguments.get(2) {
        None => last_group.min(1),
        Some(Expr::Constant(Datum::Int(group))) if (0..=last_group as i64).contains(group) => {
            *group as usize
        }
        Some(_) => {
            let rule = "the group of this regexp_extract must be a number";
            return Err(format!("{rule} from 0 to {last_group}").into());
        }
    };
    arguments.truncate(1);
    Ok(Expr::Call(Box::new(Function::RegexpExtract(pattern, group)), arguments))
}

fn push_path(expr: &ast::Expr, path: &mut Vec<Segment>) -> Option<()> {
    let name = |name: &ast::Ident| Segment::Name(name.value.clone());
    match expr {
        ast::Expr::Identifier(only) => path.push(name(only)),
        ast::Expr::CompoundIdentifier(names) => path.extend(names.iter().map(name)),
        ast::Expr::CompoundFieldAccess { root, access_chain } => {
            push_path(root, path)?;
            for access in access_chain {
                match access {
                    AccessExpr::Dot(member) => push_path(member, path)?,
                    AccessExpr::Subscript(subscript) => path.push(segment_of(subscript)?),
                }
            }
        }
        _ => return None,
    }
    (path.len() <= MAX_DEPTH).then_some(())
}

fn segment_of(subscript: &ast::Subscript) -> Option<Segment> {
    let ast::Subscript::Index { index: ast::Expr::Value(index) } = subscript else { return None };
    match &index.value {
        ast::Value::Number(digits, _) => digits.parse().ok().map(Segment::Index),
        ast::Value::SingleQuotedString(member) => Some(Segment::Name(member.clone())),
        _ => None,
    }
}

fn literal(value: &ast::Value, sign: &str) -> Compiled {
    Ok(match value {
        ast::Value::Null => Expr::Constant(Datum::Null),
        ast::Value::Boolean(truth) => Expr::Constant(Datum::Bool(*truth)),
        ast::Value::SingleQuotedString(text) => Expr::Text(text.as_str().into()),
        ast::Value::Number(digits, _) => {
            let number = Datum::Text(&format!("{sign}{digits}")).to_number();
            let number = number.map_err(|fault| fault.to_string())?;
            Expr::Constant(number.map_or(Datum::Null, Datum::from))
        }
        _ => return Err(unsupported(value)),
    })
}

fn type_of(data_type: &ast::DataType) -> Compiled<Type> {
    let name = data_type.to_string().to_lowercase();
    let unknown = || text::unknown("type", &name, &Type::NAMES.map(|(name, _)| name));
    Ok(Type::NAMES.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?.1)
}

fn unsupported(sql: impl ToString) -> Invalid {
    format!("{} is not supported in a job", Quoted(&sql.to_string())).into()
}
