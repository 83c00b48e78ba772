//! Compiles calls: of functions by name, and of those that SQL spells with keywords.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::{Compiled, Compiler, kinds, unsupported};
use crate::expr::functions::{self, Builtin, Kind, Setting};
use crate::expr::like::{Like, LikeOptions};
use crate::expr::{Datum, Expr};
use crate::text;

/// The functions that are not in the tables: those that evaluate only some of their arguments, and
/// one that is a field.
const SPECIAL: [(&str, usize, usize); 4] =
    [("coalesce", 1, usize::MAX), ("ifnull", 2, 2), ("if", 3, 3), ("event_time", 0, 0)];

impl Compiler {
    pub(super) fn call(&mut self, call: &ast::Function) -> Compiled {
        let name = call.name.to_string().to_lowercase();
        if self.aggregates.contains(&&*name) {
            let why = "is an aggregate, which can only be in the value of a state, and not inside another";
            let calls = self.calls.as_mut().ok_or_else(|| format!("'{name}' {why}"))?;
            calls.push(call.clone());
            return Ok(Expr::Slot(calls.len() - 1));
        }
        let builtin = functions::named(&name);
        let counts = match (builtin, SPECIAL.iter().find(|it| it.0 == name)) {
            (Some(builtin), _) => builtin.counts.clone(),
            (_, Some(&(_, least, most))) => least..=most,
            _ => return Err(self.unknown(&name).into()),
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
        let mut arguments = self.all(arguments.ok_or_else(|| unsupported(call))?)?;
        if !counts.contains(&arguments.len()) {
            let wanted = match counts.into_inner() {
                (least, usize::MAX) => format!("{least} or more arguments"),
                (1, 1) => "1 argument".to_owned(),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} or {most} arguments"),
            };
            return Err(format!("{name} takes {wanted}, not {}", arguments.len()).into());
        }
        match (builtin, &*name) {
            (_, "regexp_extract") => self.regexp_extract(arguments),
            (Some(builtin), _) => self.checked(builtin, arguments),
            (_, "event_time") => self.event_time(),
            (_, "if") => {
                let otherwise = Box::new(arguments.remove(2));
                let arm = arguments.try_into().expect("two are left");
                Ok(Expr::Case { operand: None, arms: vec![arm], otherwise })
            }
            _ => Ok(Expr::Coalesce(arguments)),
        }
    }

    fn unknown(&self, name: &str) -> String {
        match name {
            "now" => {
                return "a job has no now(), which a replay would change; use event_time()".into();
            }
            "count_if" => return "write count_if(x) as count(*) FILTER (WHERE x)".into(),
            _ => {}
        }
        let names = functions::all().map(|it| it.name).chain(SPECIAL.map(|it| it.0));
        let aggregates = self.aggregates.iter().copied().filter(|_| self.calls.is_some());
        let names = Vec::from_iter(aggregates.chain(names));
        let is_aggregate = |nearest| self.aggregates.contains(&nearest);
        let is_for_value = self.calls.is_some()
            && text::nearest(name, names.iter().copied()).is_none_or(is_aggregate);
        let (what, names) =
            if is_for_value { ("aggregate", &self.aggregates) } else { ("function", &names) };
        text::unknown(what, name, names)
    }

    /// Whether `expr` is an aggregate that gives back a time, such as `last(event_time())`.
    pub(super) fn picks_a_time(&self, expr: &Expr) -> bool {
        let (Expr::Slot(slot), Some(calls)) = (expr, &self.calls) else { return false };
        let name = calls[*slot].name.to_string().to_lowercase();
        let argument = plain_arguments(&calls[*slot]).and_then(|(_, all)| *all.first()?);
        let argument = argument.and_then(|it| Self::default().compile(it).ok());
        ["first", "last", "lag", "min", "max", "min_by", "max_by"].contains(&&*name)
            && argument.is_some_and(|it| kinds::of(&it) == Kind::Time && !kinds::is_date(&it))
    }

    pub(super) fn call_of<'e>(
        &mut self,
        builtin: &'static Builtin,
        arguments: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Compiled {
        let arguments = self.all(arguments)?;
        self.checked(builtin, arguments)
    }

    /// Checks what can be known of the arguments now, and prepares the setting if the job file gives it.
    fn checked(&mut self, builtin: &'static Builtin, arguments: Vec<Expr>) -> Compiled {
        for (index, argument) in arguments.iter().enumerate() {
            kinds::check(argument, builtin.takes(index), builtin.name)?;
        }
        let mut setting = None;
        if let Some((indexes, prepare)) = builtin.setting {
            let given = indexes.iter().filter_map(|index| arguments.get(*index));
            let texts =
                given.map(|it| if let Expr::Text(text) = it { Some(&**text) } else { None });
            if let Some(texts) = texts.collect::<Option<Vec<_>>>() {
                setting = Some(Box::new(prepare(&texts, &mut |it| self.patterns.compile(it))?));
            }
        }
        Ok(Expr::Call(builtin, setting, arguments))
    }

    fn event_time(&mut self) -> Compiled {
        if self.calls.is_some() {
            return Err(
                "event_time() must be inside an aggregate, such as max(event_time())".into()
            );
        }
        let slot = self.fields.event_time.unwrap_or_else(|| self.fields.new_slot(None));
        self.fields.event_time = Some(slot);
        Ok(Expr::EventTime(slot))
    }

    pub(super) fn plus_interval(
        &mut self,
        time: &ast::Expr,
        interval: &ast::Interval,
        sign: i64,
    ) -> Compiled {
        let text = match (self.compile(&interval.value)?, &interval.leading_field) {
            (amount, None) => amount,
            (Expr::Text(amount), Some(unit)) => Expr::Text(format!("{amount} {unit}").into()),
            (Expr::Constant(amount), Some(unit))
                if let Some(amount) = amount.to_key(&Default::default()) =>
            {
                Expr::Text(format!("{amount} {unit}").into())
            }
            (amount, Some(unit)) => {
                Expr::Concatenation(vec![amount, Expr::Text(format!(" {unit}").into())])
            }
        };
        let arguments = vec![self.compile(time)?, text, Expr::Constant(Datum::Int(sign))];
        self.checked(&functions::PLUS_INTERVAL, arguments)
    }

    pub(super) fn like(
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
        let (setting, arguments) = match self.compile(pattern)? {
            Expr::Text(pattern) => (Setting::Like(Like::new(&pattern, options)), vec![text]),
            pattern => (Setting::LikeOptions(options), vec![text, pattern]),
        };
        Ok(Expr::Call(&functions::LIKE, Some(Box::new(setting)), arguments))
    }

    fn regexp_extract(&mut self, mut arguments: Vec<Expr>) -> Compiled {
        let Expr::Text(pattern) = &arguments[1] else {
            return Err("the pattern of regexp_extract must be text in single quotes".into());
        };
        let pattern = self.patterns.compile(pattern)?;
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
        let setting = Box::new(Setting::Pattern(pattern, group));
        Ok(Expr::Call(&functions::REGEXP_EXTRACT, Some(setting), arguments))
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
