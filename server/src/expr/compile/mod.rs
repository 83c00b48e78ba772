//! From a syntax tree to an [`Expr`], refusing whatever evaluation does not support.

pub mod calls;
mod kinds;
pub mod parse;
mod patterns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use patterns::Patterns;
use sqlparser::ast::{self, AccessExpr, BinaryOperator as Op, UnaryOperator};

use super::cast::Type;
use super::functions::{self, Kind};
use super::operators::{Arithmetic, Comparison};
use super::{Datum, Expr, Fields, Part, Parts, Path, Segment};
use crate::text::{Invalid, Quoted};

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
    /// For those of them that hold another state's value: the parts of it that are read.
    parts: BTreeMap<usize, Parts>,
    /// What `_source` is, in a state that comes from a list of sources.
    pub source_name: Option<String>,
    /// How often the expressions so far have read a field that is set.
    pub reads_of_set_fields: usize,
    /// For each call of [`Self::later_reads`]: the first slot that is set after it, the slots
    /// read since, and where they go.
    watches: Vec<(usize, BTreeSet<usize>, LaterReads)>,
    depth: usize,
    pub patterns: Patterns,
    /// The names of the aggregates.
    pub aggregates: Vec<&'static str>,
    /// While a state's value is compiled: the calls of aggregates in it, which are its slots.
    calls: Option<Vec<ast::Function>>,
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

    /// Compiles an expression over aggregates. Its slots are the results of the calls that come with it.
    pub fn compile_over_aggregates(
        &mut self,
        expr: &ast::Expr,
    ) -> Compiled<(Expr, Vec<ast::Function>)> {
        self.calls = Some(Vec::new());
        let (compiled, calls) = (self.compile(expr), self.calls.take());
        Ok((compiled?, calls.unwrap_or_default()))
    }

    /// Compiles a state's key. A list, such as `[card, merchant.id]`, is a key of several parts.
    pub fn compile_key(&mut self, text: &str) -> Compiled {
        Ok(match self.compile_text(text)? {
            Expr::Call(function, _, parts) if *function == functions::LIST => {
                Expr::Call(&functions::KEY, None, parts)
            }
            key => key,
        })
    }

    /// Those of the expressions so far.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Whether any expression so far calls `event_time()`.
    pub fn reads_event_time(&self) -> bool {
        self.fields.event_time.is_some()
    }

    /// An expression for the whole event, as a JSON object.
    pub fn whole_event(&mut self) -> Expr {
        let record = self.fields.slot_of(Path::default());
        for slot in Vec::from_iter(self.parts.keys().copied()) {
            self.slot_of_part(slot, Part::At(Path::default()));
        }
        if self.set.is_empty() { Expr::Slot(record) } else { Expr::Event(record, self.set.clone()) }
    }

    /// The slot in which a step sets the field `name`. From now on the name means that slot.
    pub fn define(&mut self, name: &str) -> usize {
        let slot = self.fields.new_slot(None);
        self.set.retain(|(earlier, _)| earlier != name);
        self.set.push((name.to_owned(), slot));
        slot
    }

    /// Later expressions read the record's own fields again.
    pub fn forget_set_fields(&mut self) {
        self.set.clear();
    }

    /// The same for a field that holds another state's value. Each part of it that is read gets a slot
    /// of its own, so that the value is decoded once.
    pub fn define_entry(&mut self, name: &str) -> usize {
        let slot = self.define(name);
        self.parts.insert(slot, Parts::new());
        slot
    }

    /// What the expressions so far read of the entry in `slot`.
    pub fn parts_of(&self, slot: usize) -> Parts {
        self.parts.get(&slot).cloned().unwrap_or_default()
    }

    /// `None` unless `slot` holds an entry.
    fn slot_of_part(&mut self, slot: usize, part: Part) -> Option<usize> {
        let parts = self.parts.get_mut(&slot)?;
        if let Some((_, known)) = parts.iter().find(|(known, _)| *known == part) {
            return Some(*known);
        }
        let is_whole = part == Part::At(Path::default());
        let own = if is_whole { slot } else { self.fields.new_slot(None) };
        parts.push((part, own));
        Some(own)
    }

    /// The operand of `IS NULL`. Of an entry, that needs no more than whether it is there.
    fn null_test(&mut self, operand: &ast::Expr) -> Compiled {
        if let ast::Expr::Identifier(name) = operand
            && self.calls.is_none()
            && let Some(&(_, entry)) = self.set.iter().find(|(it, _)| *it == name.value)
            && let Some(slot) = self.slot_of_part(entry, Part::Presence)
        {
            self.reads_of_set_fields += 1;
            return Ok(Expr::IsNull(Box::new(Expr::Slot(slot))));
        }
        self.boxed(operand).map(Expr::IsNull)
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
            Sql::IsNull(inner) => self.null_test(inner)?,
            Sql::IsNotNull(inner) => not_if(true, self.null_test(inner)?),
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) => not_if(
                matches!(expr, Sql::IsNotTrue(_)),
                self.call_of(&functions::IS_TRUE, [&**inner])?,
            ),
            Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => not_if(
                matches!(expr, Sql::IsNotFalse(_)),
                self.call_of(&functions::IS_FALSE, [&**inner])?,
            ),
            Sql::IsDistinctFrom(a, b) | Sql::IsNotDistinctFrom(a, b) => not_if(
                matches!(expr, Sql::IsNotDistinctFrom(..)),
                self.call_of(&functions::IS_DISTINCT, [&**a, &**b])?,
            ),
            Sql::Array(list) => self.call_of(&functions::LIST, &list.elem)?,
            Sql::AtTimeZone { timestamp, time_zone } => self.call_of(
                functions::named("timezone").expect("it is listed"),
                [&**time_zone, &**timestamp],
            )?,
            Sql::Interval(_) => {
                return Err("an INTERVAL can only be added to a time or taken from one, as in b > a + INTERVAL '5 minutes'".into());
            }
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
            Sql::Cast { kind, expr, data_type, format: None } => {
                let (expr, to) = (self.boxed(expr)?, Type::named(&data_type.to_string())?);
                let or_null = *kind == ast::CastKind::TryCast;
                if !or_null {
                    kinds::check_cast(&expr, to)?;
                }
                Expr::Cast { expr, to, or_null }
            }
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
        let shown = || Quoted(&expr.to_string()).to_string();
        let not_a_field = || format!("{} is not a field, such as actor.login or tags[0]", shown());
        let mut path = Vec::new();
        if let ast::Expr::CompoundFieldAccess { root, access_chain } = expr
            && matches!(**root, ast::Expr::Function(_) | ast::Expr::Nested(_))
        {
            push_accesses(access_chain, &mut path).ok_or_else(not_a_field)?;
            return Ok(Expr::Inside(self.boxed(root)?, path));
        }
        push_path(expr, &mut path).ok_or_else(not_a_field)?;
        if self.calls.is_some() {
            return Err(format!(
                "{} must be inside an aggregate, such as last({expr}) or sum({expr})",
                shown()
            )
            .into());
        }
        let is_first = |name: &String| matches!(&path[0], Segment::Name(first) if first == name);
        if let Some(name) = self.source_name.as_deref().filter(|_| is_first(&"_source".to_owned()))
        {
            return Ok(Expr::Text(name.into()));
        }
        let set = self.set.iter().find(|(name, _)| is_first(name)).map(|(_, slot)| *slot);
        self.reads_of_set_fields += usize::from(set.is_some());
        let (slot, inside) = match set {
            Some(slot) => {
                let inside = path.split_off(1);
                let own = self.slot_of_part(slot, Part::At(Path(inside.clone())));
                own.map_or((slot, inside), |own| (own, Vec::new()))
            }
            None => (self.fields.slot_of(Path(path)), Vec::new()),
        };
        for (first_later, slots, _) in &mut self.watches {
            if set.is_none() || slot < *first_later {
                slots.insert(slot);
            }
        }
        Ok(if inside.is_empty() {
            Expr::Slot(slot)
        } else {
            Expr::Inside(Box::new(Expr::Slot(slot)), inside)
        })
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
        match (left, operator, right) {
            (time, Op::Plus, ast::Expr::Interval(it))
            | (ast::Expr::Interval(it), Op::Plus, time) => {
                return self.plus_interval(time, it, 1);
            }
            (time, Op::Minus, ast::Expr::Interval(it)) => return self.plus_interval(time, it, -1),
            _ => {}
        }
        let pair = Box::new([self.compile(left)?, self.compile(right)?]);
        let expr = match operator {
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
        };
        if matches!(&expr, Expr::Arithmetic(_, pair) if pair.iter().any(|it| self.picks_a_time(it)))
        {
            return Err("arithmetic takes a number, and is given a time; see date_diff, epoch_ms and INTERVAL".into());
        }
        kinds::check_operands(&expr)?;
        Ok(expr)
    }

    /// Refuses `expr` if it cannot be the number that `needed_by` takes, whatever the event.
    pub fn check_number(expr: &Expr, needed_by: &str) -> Result<(), Invalid> {
        if kinds::of(expr) == Kind::Time {
            kinds::check(expr, Kind::Number, needed_by)
        } else {
            Ok(())
        }
    }
}

fn push_path(expr: &ast::Expr, path: &mut Vec<Segment>) -> Option<()> {
    let name = |name: &ast::Ident| Segment::Name(name.value.clone());
    match expr {
        ast::Expr::Identifier(only) => path.push(name(only)),
        ast::Expr::CompoundIdentifier(names) => path.extend(names.iter().map(name)),
        ast::Expr::CompoundFieldAccess { root, access_chain } => {
            push_path(root, path)?;
            push_accesses(access_chain, path)?;
        }
        _ => return None,
    }
    (path.len() <= MAX_DEPTH).then_some(())
}

fn push_accesses(accesses: &[AccessExpr], path: &mut Vec<Segment>) -> Option<()> {
    accesses.iter().try_for_each(|access| match access {
        AccessExpr::Dot(member) => push_path(member, path),
        AccessExpr::Subscript(subscript) => segment_of(subscript).map(|it| path.push(it)),
    })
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

fn unsupported(sql: impl ToString) -> Invalid {
    format!("{} is not supported in a job", Quoted(&sql.to_string())).into()
}
