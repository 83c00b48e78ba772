//! How a replay finds each label's time and keys, and what it reads for them.

use bumpalo::Bump;
use qstate_proto::wire::WindowQuery;

use crate::expr::{Compiler, Datum, Expr, Fault, Fields, Scope, TimeReader};
use crate::job::definition::Definition;
use crate::job::lookup::Lookup;
use crate::job::plan::Plan;
use crate::job::spec::{LookupSpec, StepSpec, ValueSpec};
use crate::job::windows::WINDOW_PARAMETERS;
use crate::text::{self, Invalid, Quoted};
use crate::time::Millis;

pub struct LabelPlan {
    pub fields: Fields,
    time: Expr,
    reader: TimeReader,
    pub reads: Vec<LabelRead>,
}

pub struct LabelRead {
    /// The state's, or the whole read if another is of that state too.
    pub name: String,
    pub state: usize,
    /// As for a lookup.
    pub windows: (Option<WindowQuery>, Vec<String>),
    /// The state's key, on the label's own fields.
    key: Expr,
    /// For a label that has an event's fields and not those that steps make of them: those steps, and the key after them.
    sets: Vec<(usize, Expr)>,
    key_after_sets: Expr,
}

impl LabelPlan {
    /// Each of `reads` is a state's name, and perhaps `?` and window parameters.
    pub fn new(plan: &Plan, time: &str, reads: &[String]) -> Result<Self, Invalid> {
        let mut compiler = Compiler::default();
        compiler.whole_event();
        // A column may have a name that is no expression.
        let expression = compiler
            .compile_text(time)
            .or_else(|_| compiler.compile_text(&format!("\"{}\"", time.replace('"', "\"\""))))?;
        let own = plan.sources.iter().find_map(|it| it.time.as_ref()).map(|it| &it.spec);
        let reader = own.map_or_else(TimeReader::default, |own| match own.field.text == time {
            true => own.reader.clone(),
            false => TimeReader { zone: own.reader.zone.clone(), ..TimeReader::default() },
        });
        let compile = |text: &String| {
            let is_repeated =
                reads.iter().filter(|it| it.split('?').next() == text.split('?').next()).count()
                    > 1;
            LabelRead::new(plan, text, is_repeated, &mut compiler)
                .map_err(|why| format!("--read {}: {why}", Quoted(text)))
        };
        let reads: Vec<_> = reads.iter().map(compile).collect::<Result<_, _>>()?;
        if !itertools::Itertools::all_unique(&mut reads.iter().map(|it| &*it.name).chain(["label"]))
        {
            return Err("two reads are the same, or one is of a state called 'label'".into());
        }
        Ok(Self { fields: compiler.finish(), time: expression, reader, reads })
    }

    pub fn time_of(&self, slots: &[Datum], arena: &Bump) -> Result<Millis, Fault> {
        self.reader.read(self.time.eval(Scope { slots, arena })?)
    }
}

impl LabelRead {
    fn new(
        plan: &Plan,
        text: &str,
        is_repeated: bool,
        compiler: &mut Compiler,
    ) -> Result<Self, Invalid> {
        let (name, query) = text.split_once('?').unwrap_or((text, ""));
        let names =
            Vec::from_iter(plan.states.iter().filter(|it| it.is_public()).map(|it| &*it.name));
        let state = plan
            .states
            .iter()
            .position(|it| it.name == name && it.is_public())
            .ok_or_else(|| text::unknown("state", name, &names))?;
        let parameter =
            |(name, value): (std::borrow::Cow<str>, std::borrow::Cow<str>)| match WINDOW_PARAMETERS
                .into_iter()
                .find(|it| *it == name)
            {
                Some("at") => {
                    Err("it is read at each label's time, so it takes no 'at'".to_owned())
                }
                known => Ok((
                    known.ok_or_else(|| text::unknown("parameter", &name, &WINDOW_PARAMETERS))?,
                    value.into_owned(),
                )),
            };
        let windows = url::form_urlencoded::parse(query.as_bytes())
            .map(parameter)
            .collect::<Result<_, _>>()?;
        let (own, missing) = (&plan.states[state], Default::default());
        let ValueSpec::Sql(sql) = &own.value else {
            return Err("it has no expression for its key".into());
        };
        let spec = LookupSpec {
            job: None,
            state: name.into(),
            key: sql.key.clone(),
            into: String::new(),
            missing,
            windows,
        };
        let windows = Lookup { spec, key_parts: own.key_parts, parts: Vec::new() }.check(own)?;

        let key = compiler.compile_key(&sql.key.text)?;
        let Definition::File(file) = &plan.definition else {
            return Err("it is not in a job file".into());
        };
        let sources = file.read().0.map(|it| it.sources).unwrap_or_default();
        let mut sets = Vec::new();
        for step in sources.get(own.streams[0]).iter().flat_map(|it| &it.steps) {
            for (field, value) in
                if let StepSpec::Set(assignments) = step { &assignments[..] } else { &[] }
            {
                let value = compiler.compile_text(&value.text)?;
                sets.push((compiler.define(field), value));
            }
        }
        let key_after_sets = compiler.compile_key(&sql.key.text)?;
        compiler.forget_set_fields();
        Ok(Self {
            name: if is_repeated { text } else { name }.to_owned(),
            state,
            windows,
            key,
            sets,
            key_after_sets,
        })
    }

    /// As an event with these fields would have it, or else as they give it themselves.
    pub fn key_of<'a>(
        &'a self,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<&'a str, Fault> {
        for (slot, value) in &self.sets {
            slots[*slot] = value.eval(Scope { slots, arena }).unwrap_or(Datum::Null);
        }
        let key = |of: &'a Expr| {
            of.eval(Scope { slots, arena })?
                .to_key(arena)
                .ok_or_else(|| Fault::new("its key is NULL"))
        };
        key(&self.key_after_sets).or_else(|_| key(&self.key))
    }
}

/// Whether a lookup by `query` gives a list of windows.
pub fn gives_a_list(query: &WindowQuery) -> bool {
    matches!(query, WindowQuery::List { .. } | WindowQuery::Steps { .. })
}
