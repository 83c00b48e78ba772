//! Reads the tables of a job file, collecting every problem with its line.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::expr;
use crate::job::problems::Problems;
use crate::job::spec::Written;
use crate::text::{self, Invalid, Quoted};
use crate::time::{self, Millis};

/// A job file's lines, and the problems found in it so far.
pub struct Document {
    /// The offset of each line's end.
    line_ends: Vec<usize>,
    problems: RefCell<Problems>,
}

impl Document {
    /// Runs `read` on the top-level table. It may return `None` only after reporting a problem.
    pub fn read<T>(
        text: &str,
        read: impl FnOnce(&mut Section) -> Option<T>,
    ) -> (Option<T>, Problems) {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let document = Self { line_ends, problems: RefCell::default() };
        let value = match DeTable::parse(text) {
            Ok(root) => Section::read(&document, root.get_ref(), 0, read),
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                document.report(offset, format!("invalid TOML: {}", error.message().trim()));
                None
            }
        };
        (value, document.problems.into_inner())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }

    fn report(&self, offset: usize, message: impl ToString) {
        self.problems.borrow_mut().add(Some(self.line_at(offset)), message);
    }
}

/// One table. Whatever is never asked for is reported as unknown.
pub struct Section<'d> {
    document: &'d Document,
    table: &'d DeTable<'d>,
    offset: usize,
    asked: Vec<&'static str>,
}

impl<'d> Section<'d> {
    fn read<T>(
        document: &'d Document,
        table: &'d DeTable<'d>,
        offset: usize,
        check: impl FnOnce(&mut Section<'d>) -> Option<T>,
    ) -> Option<T> {
        let mut section = Self { document, table, offset, asked: Vec::new() };
        let checked = check(&mut section);
        for name in table.keys().filter(|name| !section.asked.contains(&name.get_ref().as_ref())) {
            let message = text::unknown("setting", name.get_ref(), &section.asked);
            document.report(name.span().start, message);
        }
        checked
    }

    pub fn get(&mut self, name: &'static str) -> Option<Setting<'d>> {
        if !self.asked.contains(&name) {
            self.asked.push(name);
        }
        self.table.get(name).map(|value| Setting { document: self.document, name, value })
    }

    /// A setting that must be there. `example` is a value for it.
    pub fn require(&mut self, name: &'static str, example: &str) -> Option<Setting<'d>> {
        self.get(name)
            .or_else(|| self.problem(format!("'{name}' is missing, as in {name} = {example}")))
    }

    /// An expression that must be there. If it is not, that is reported and `NULL` stands in.
    pub fn expression(&mut self, name: &'static str, example: &str) -> Written {
        self.require(name, example).and_then(Setting::written).unwrap_or_else(|| "NULL".into())
    }

    /// Which of `variants` the setting `type` names, or else `default`. Each comes with the settings
    /// that are its own, and another's are reported.
    pub fn variant(
        &mut self,
        what: &str,
        default: Option<&'static str>,
        variants: &[(&'static str, &[&'static str])],
    ) -> Option<&'static str> {
        let names: Vec<_> = variants.iter().map(|(name, _)| (*name, *name)).collect();
        let chosen = match default {
            Some(default) if self.get("type").is_none() => Some(default),
            _ => self
                .require("type", &format!("\"{}\"", names[0].0))
                .and_then(|kind| kind.choice(what, &names)),
        };
        let own = variants.iter().find(|(name, _)| Some(*name) == chosen).map(|(_, own)| own);
        for (variant, settings) in variants {
            for &name in *settings {
                let is_foreign =
                    !self.asked.contains(&name) && own.is_some_and(|own| !own.contains(&name));
                if let Some(setting) = self.get(name).filter(|_| is_foreign) {
                    setting.problem::<()>(format!("'{name}' is for type = \"{variant}\""));
                }
            }
        }
        chosen
    }

    /// Reports a problem with the table as a whole.
    pub fn problem<T>(&self, message: impl ToString) -> Option<T> {
        self.document.report(self.offset, message);
        None
    }
}

/// One value. Each way to read it gives `None` after reporting what is wrong.
#[derive(Clone, Copy)]
pub struct Setting<'d> {
    document: &'d Document,
    pub name: &'d str,
    value: &'d Spanned<DeValue<'d>>,
}

impl<'d> Setting<'d> {
    pub fn problem<T>(self, message: impl ToString) -> Option<T> {
        self.document.report(self.value.span().start, message);
        None
    }

    fn expected<T>(self, what: &str) -> Option<T> {
        self.problem(format!("{} must be {what}", Quoted(self.name)))
    }

    pub fn text(self) -> Option<&'d str> {
        self.value.get_ref().as_str().or_else(|| self.expected("text in quotes"))
    }

    /// The text, as `parse` reads it.
    pub fn parsed<T>(self, parse: impl FnOnce(&'d str) -> Result<T, Invalid>) -> Option<T> {
        parse(self.text()?).map_or_else(|message| self.problem(message), Some)
    }

    /// The one of `choices` that the text names.
    pub fn choice<T: Copy>(self, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let (given, names) = (self.text()?, Vec::from_iter(choices.iter().map(|(name, _)| *name)));
        let chosen = choices.iter().find(|(name, _)| *name == given).map(|(_, choice)| *choice);
        chosen.or_else(|| self.problem(text::unknown(what, given, &names)))
    }

    /// An expression or a pattern, which is checked when the job is compiled.
    pub fn written(self) -> Option<Written> {
        Some(Written { text: self.text()?.to_owned(), line: Some(self.line()) })
    }

    pub fn line(self) -> usize {
        self.document.line_at(self.value.span().start)
    }

    /// An expression, or a list of them, which is a key of several parts.
    pub fn key(self) -> Option<Written> {
        if self.kind() != "array" {
            return self.written();
        }
        let parts = self.items("a list");
        let Some(first) = parts.first() else {
            return self.problem(format!("'{}' needs at least one part", self.name));
        };
        // By itself, a part cannot run into the next, and its problem has its own line.
        let texts = parts.iter().map(|it| it.parsed(|it| Ok(expr::parse(it)?.to_string())));
        let texts: Vec<_> = texts.collect::<Option<_>>()?;
        Some(Written { text: format!("[{}]", texts.join(", ")), line: Some(first.line()) })
    }

    pub fn duration(self) -> Option<Millis> {
        self.parsed(time::duration)
    }

    pub fn positive_duration(self) -> Option<Millis> {
        let duration = self.duration()?;
        if duration > 0 { Some(duration) } else { self.expected("more than zero") }
    }

    /// The value's TOML type, such as `boolean`.
    pub fn kind(self) -> &'static str {
        self.value.get_ref().type_str()
    }

    pub fn flag(self) -> Option<bool> {
        self.value.get_ref().as_bool().or_else(|| self.expected("true or false"))
    }

    pub fn integer(self, range: RangeInclusive<u64>) -> Option<u64> {
        let digits = self.value.get_ref().as_integer();
        let number =
            digits.and_then(|digits| u64::from_str_radix(digits.as_str(), digits.radix()).ok());
        number.filter(|number| range.contains(number)).or_else(|| match range.into_inner() {
            (least, u64::MAX) => self.expected(&format!("a whole number, {least} or more")),
            (least, most) => self.expected(&format!("a whole number from {least} to {most}")),
        })
    }

    /// The items of a list. `what` describes the list.
    pub fn items(self, what: &str) -> Vec<Self> {
        let items = self.value.get_ref().as_array().or_else(|| self.expected(what));
        items.into_iter().flatten().map(|value| Self { value, ..self }).collect()
    }

    /// The items of a list, or else the value itself.
    pub fn one_or_several(self) -> Vec<Self> {
        if self.kind() == "array" { self.items("a list") } else { vec![self] }
    }

    pub fn texts(self, what: &str) -> Vec<String> {
        self.items(what).into_iter().filter_map(|item| Some(item.text()?.to_owned())).collect()
    }

    /// The members in the file's order, if this is a table whose names are the user's own.
    pub fn members(self) -> Option<Vec<Self>> {
        let table = self.value.get_ref().as_table()?.iter();
        let mut members: Vec<_> =
            table.map(|(name, value)| Self { name: name.get_ref(), value, ..self }).collect();
        members.sort_by_key(|member| member.value.span().start);
        Some(members)
    }

    pub fn section<T>(self, check: impl FnOnce(&mut Section<'d>) -> Option<T>) -> Option<T> {
        let table = self.value.get_ref().as_table().or_else(|| self.expected("a table"))?;
        Section::read(self.document, table, self.value.span().start, check)
    }
}
