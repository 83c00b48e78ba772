//! Reading a part of a value: some fields, a page of its elements, or their number.
//!
//! A [`Selection`] says what each column of a row must give for that, so that no more of a
//! collection is read than is asked for. A value that is kept whole in its row is cut afterwards, as
//! JSON.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use qstate_proto::wire::{self, Part};
use serde_json::value::RawValue;

use super::collection::ElementScope;
use super::keys::KeyRange;
use super::union::Style;
use crate::aggregate::{Field, Function};
use crate::expr::json;
use crate::job::user::Layout;
use crate::job::{OperatorPlan, StatePlan};
use crate::text::{self, Invalid, Quoted};

const DEFAULT_LIMIT: u32 = 1000;
const MAX_LIMIT: u32 = 10_000;
/// How many of a path's dots are tried as the end of the name of a map's element.
const MAX_DOTS_IN_A_NAME: usize = 8;

/// What a read needs of one column.
#[derive(Debug, Clone)]
pub(super) enum Need {
    Nothing,
    /// Of a column that shows no elements, the scope is always all.
    Value(ElementScope),
    /// How many elements its collection has.
    Size,
}

/// What becomes of the value that the columns give.
#[derive(Debug, Default)]
pub(super) enum Projection {
    #[default]
    Whole,
    Fields(Vec<String>),
    /// This column's collection gives the page or the number itself.
    Column(usize),
    /// A page of what is at a path, by position.
    Page {
        of: Option<String>,
        prefix: String,
        skip: usize,
        limit: usize,
    },
    Count {
        of: Option<String>,
    },
}

/// A [`Part`], checked against a state. The default is the whole value.
#[derive(Debug, Default)]
pub struct Selection {
    /// By column. It is empty for the whole value.
    needs: Vec<Need>,
    pub(super) projection: Projection,
}

impl Selection {
    pub const WHOLE: &Self = &Self { needs: Vec::new(), projection: Projection::Whole };

    pub(super) fn needs(&self, plan: &StatePlan, column: usize) -> bool {
        !matches!(self.need(column), Need::Nothing)
            && plan.aggregates().is_none_or(|all| all.is_live(column))
    }

    pub fn new(plan: &StatePlan, part: &Part) -> Result<Self, Invalid> {
        let width = plan.aggregates().map_or(1, |all| all.width());
        let mut needs = vec![Need::Nothing; width];
        let (of, page) = match part {
            Part::Fields(paths) => {
                let mut seen = BTreeSet::new();
                let paths = Vec::from_iter(paths.iter().filter(|it| seen.insert(*it)).cloned());
                paths.iter().for_each(|path| require(plan, path, &mut needs));
                // Only the value itself tells whether it is an object.
                if paths.is_empty() && Self::has_objects(plan).is_none() {
                    needs.fill(Need::Value(ElementScope::All));
                }
                return Ok(Self::of(needs, Projection::Fields(paths)));
            }
            Part::Elements(page) => (&page.of, Some(page)),
            Part::Count { of } => (of, None),
        };
        of.iter().try_for_each(|path| Self::check_path(plan, path))?;
        let limit = page.and_then(|page| page.limit).unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(format!("'limit' must be from 1 to {MAX_LIMIT}").into());
        }
        let field = match of {
            Some(path) => locate(plan, path).filter(|(_, rest)| rest.is_none()).map(|it| it.0),
            None => names(plan).next().is_none().then_some(0),
        };
        let column = field.and_then(|field| column_of(plan, field));
        if let (Some(column), OperatorPlan::Aggregates(aggregates)) = (column, &plan.operator)
            && style(plan, column).is_none()
            && !aggregates.function(column).traits().keeps_inputs
            && !matches!(aggregates.function(column), Function::Histogram(_))
        {
            let what = of.as_ref().map_or("its value".to_owned(), |of| Quoted(of).to_string());
            return Err(
                format!("{what} is neither an object nor a list, so it has no elements").into()
            );
        }
        let column =
            column.filter(|it| style(plan, *it).is_some_and(|it| !matches!(it, Style::Top(_))));
        match (column, of, page) {
            (Some(column), _, Some(page)) => {
                needs[column] =
                    Need::Value(ElementScope::Page { range: range(page)?, limit: limit as _ })
            }
            (Some(column), _, None) => needs[column] = Need::Size,
            (None, Some(path), _) => require(plan, path, &mut needs),
            // A table has all of its fields, whatever is in them.
            (None, None, None) if names(plan).next().is_some() => {}
            (None, None, _) => needs.fill(Need::Value(ElementScope::All)),
        }
        let projection = match (column, page) {
            (Some(column), _) => Projection::Column(column),
            (None, Some(page)) => Projection::Page {
                of: of.clone(),
                prefix: page.prefix.clone(),
                skip: cursor(page, BY_POSITION)?
                    .map_or(Ok(0), |it| it.parse().map_err(|_| wrong_cursor()))?,
                limit: limit as usize,
            },
            (None, None) => Projection::Count { of: of.clone() },
        };
        Ok(Self::of(needs, projection))
    }

    fn of(mut needs: Vec<Need>, projection: Projection) -> Self {
        for need in &mut needs {
            if let Need::Value(ElementScope::Named(names)) = need {
                names.sort_unstable();
                names.dedup();
            }
        }
        Self { needs, projection }
    }

    /// Refuses a path that no value of the state can have.
    pub fn check_path(plan: &StatePlan, path: &str) -> Result<(), Invalid> {
        let names = Vec::from_iter(names(plan));
        match locate(plan, path) {
            None => Err(text::unknown("field", path, &names).into()),
            Some(_) if Self::has_objects(plan) == Some(false) => {
                Err(format!("its values are not objects, so none has a field {}", Quoted(path))
                    .into())
            }
            Some(_) => Ok(()),
        }
    }

    /// Whether the state's values are objects, unless that depends on the value.
    pub fn has_objects(plan: &StatePlan) -> Option<bool> {
        if names(plan).next().is_some() {
            return Some(true);
        }
        let column = column_of(plan, 0)?;
        if let Some(style) = style(plan, column) {
            return Some(style.brackets()[0] == b'{');
        }
        let function = plan.aggregates()?.function(column);
        (!function.traits().keeps_inputs || matches!(function, Function::LastN(_))).then_some(false)
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.projection, Projection::Whole)
    }

    /// Whether it is about the elements of one value, and so takes no list of windows.
    pub fn is_of_elements(&self) -> bool {
        !matches!(self.projection, Projection::Whole | Projection::Fields(_))
    }

    pub(super) fn need(&self, column: usize) -> &Need {
        const ALL: &Need = &Need::Value(ElementScope::All);
        self.needs.get(column).unwrap_or(ALL)
    }

    /// The elements that are read of a column's collection.
    pub(super) fn scope(&self, column: usize) -> &ElementScope {
        if let Need::Value(scope) = self.need(column) { scope } else { &ElementScope::All }
    }
}

/// The fields of a table of aggregates, in order.
pub(super) fn names(plan: &StatePlan) -> impl Iterator<Item = &str> {
    plan.aggregates().into_iter().flat_map(|aggregates| aggregates.names())
}

/// A value that is not a table is one field.
pub(super) fn fields(plan: &StatePlan) -> &[Field] {
    plan.aggregates().map_or(&[Field::Column(0)], |all| all.fields())
}

/// `None` for a formula.
fn column_of(plan: &StatePlan, field: usize) -> Option<usize> {
    if let Field::Column(column) = fields(plan)[field] { Some(column) } else { None }
}

/// How a column shows the elements of its collection, if it does.
pub(super) fn style(plan: &StatePlan, column: usize) -> Option<Style> {
    match plan.operator {
        OperatorPlan::Aggregates(ref all) => match all.function(column) {
            Function::CountBy => Some(Style::Counts),
            Function::TopK(most) => Some(Style::Top(most)),
            _ => None,
        },
        OperatorPlan::Managed { layout: Layout::Map, show } => Some(Style::Map(show)),
        OperatorPlan::Managed { layout: Layout::List, show } => Some(Style::List(show)),
        _ => None,
    }
}

/// The field that `path` starts in, and the rest of the path.
fn locate<'p>(plan: &StatePlan, path: &'p str) -> Option<(usize, Option<&'p str>)> {
    if names(plan).next().is_none() {
        return Some((0, Some(path)));
    }
    let fitting = names(plan).enumerate().filter_map(|(at, name)| Some((at, inside(path, name)?)));
    fitting.min_by_key(|(_, rest)| rest.map(str::len))
}

/// Adds to `needs` what it takes to find `path`.
fn require(plan: &StatePlan, path: &str, needs: &mut [Need]) {
    let Some((field, rest)) = locate(plan, path) else { return };
    let Some(column) = column_of(plan, field) else {
        return fields(plan)[field]
            .columns()
            .iter()
            .for_each(|it| needs[*it] = Need::Value(ElementScope::All));
    };
    let named: Vec<Box<str>> = match (style(plan, column), rest) {
        (None, _) | (_, None) => return needs[column] = Need::Value(ElementScope::All),
        (Some(Style::List(_) | Style::Top(_)), Some(_)) => return,
        (Some(Style::Counts), Some(name)) => vec![name.into()],
        (Some(Style::Map(_)), Some(rest)) => {
            let ends = rest.match_indices('.').take(MAX_DOTS_IN_A_NAME).map(|(at, _)| at);
            ends.chain([rest.len()]).map(|end| rest[..end].into()).collect()
        }
    };
    match &mut needs[column] {
        Need::Value(ElementScope::Named(names)) => names.extend(named),
        need @ Need::Nothing => *need = Need::Value(ElementScope::Named(named)),
        _ => {}
    }
}

/// A cursor is base64url of one of these, and then the last element's text or the next position.
const BY_NAME: char = 'n';
const BY_POSITION: char = 'p';

fn cursor(page: &wire::Elements, kind: char) -> Result<Option<String>, Invalid> {
    let decode = |cursor: &str| {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
        text.strip_prefix(kind).map(str::to_owned)
    };
    let cursor = page.cursor.as_deref().filter(|cursor| !cursor.is_empty());
    cursor.map(|cursor| decode(cursor).ok_or_else(wrong_cursor)).transpose()
}

fn wrong_cursor() -> Invalid {
    "the cursor is not the 'next' of a page of these elements".into()
}

fn range(page: &wire::Elements) -> Result<KeyRange, Invalid> {
    let mut rest = KeyRange::default();
    cursor(page, BY_NAME)?.inspect(|last| rest.skip_past(last));
    Ok(KeyRange::with_prefix(&page.prefix).within(rest))
}

/// A page as [`Part::Elements`] gives it. `last` is its last element, if more follow.
pub(super) fn page_by_name(page: &[u8], last: Option<&[u8]>) -> Vec<u8> {
    write_page(page, last.map(|last| [&[BY_NAME as u8], last].concat()))
}

fn write_page(page: &[u8], next: Option<Vec<u8>>) -> Vec<u8> {
    let next = next.map_or("null".to_owned(), |it| format!("\"{}\"", URL_SAFE_NO_PAD.encode(it)));
    [&b"{\"value\":"[..], page, b",\"next\":", next.as_bytes(), b"}"].concat()
}

impl Projection {
    /// Cuts the part out of `value`, which has at least all that is needed.
    pub(super) fn apply(&self, value: String) -> Vec<u8> {
        let at = |of: &Option<String>| match of {
            Some(path) => field(&value, path).unwrap_or("null"),
            None => value.trim_start(),
        };
        let mut out = Vec::new();
        let write_raw = |json: &str, out: &mut Vec<u8>| out.extend_from_slice(json.as_bytes());
        match self {
            Self::Whole | Self::Column(_) => return value.into_bytes(),
            Self::Fields(_) if !at(&None).starts_with('{') => write_raw("null", &mut out),
            Self::Fields(paths) => {
                let mut found = vec![None; paths.len()];
                find(&value, paths.iter().map(String::as_str).enumerate().collect(), &mut found);
                let members = paths.iter().zip(found).filter_map(|(at, it)| Some((&**at, it?)));
                json::write_object(members, &mut out, write_raw);
            }
            Self::Count { of } => {
                let items = json::items(at(of)).map(Iterator::count);
                let count = items.unwrap_or_else(|| json::members(at(of)).len());
                write_raw(&count.to_string(), &mut out);
            }
            Self::Page { of, prefix, skip, limit } => {
                let (whole, mut count) = (at(of), 0);
                if let Some(items) = json::items(whole) {
                    let items = Vec::from_iter(items);
                    let page = Vec::from_iter(items.iter().copied().skip(*skip).take(*limit));
                    (count, out) = (items.len(), format!("[{}]", page.join(",")).into_bytes());
                } else if whole.starts_with('{') {
                    let mut members = json::members(whole);
                    members.retain(|(name, _)| name.starts_with(prefix));
                    let page = members.iter().skip(*skip).take(*limit);
                    json::write_object(page.map(|it| (&*it.0, it.1)), &mut out, write_raw);
                    count = members.len();
                } else {
                    write_raw("null", &mut out);
                }
                let next = Some(skip.saturating_add(*limit)).filter(|next| *next < count);
                return write_page(&out, next.map(|it| format!("{BY_POSITION}{it}").into_bytes()));
            }
        }
        out
    }
}

/// The rest of `path`, if it starts at the field `name`.
pub fn inside<'p>(path: &'p str, name: &str) -> Option<Option<&'p str>> {
    let rest = path.strip_prefix(name)?;
    if rest.is_empty() { Some(None) } else { rest.strip_prefix('.').map(Some) }
}

/// The JSON at `path`, whose dots may lead into nested objects or be part of a name.
pub fn field<'j>(json: &'j str, path: &str) -> Option<&'j str> {
    let mut found = [None];
    find(json, vec![(0, path)], &mut found);
    found[0]
}

/// Puts what is at each path in `found`, at the index that goes with the path. The longest name that
/// fits is followed.
fn find<'j>(json: &'j str, paths: Vec<(usize, &str)>, found: &mut [Option<&'j str>]) {
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else { return };
    let mut nested = BTreeMap::<&str, Vec<_>>::new();
    for (index, path) in paths {
        let mut ends = [path.len()].into_iter().chain(path.rmatch_indices('.').map(|(at, _)| at));
        match ends.find(|end| members.contains_key(&path[..*end])) {
            Some(end) if end == path.len() => found[index] = Some(members[path].get()),
            Some(end) => nested.entry(&path[..end]).or_default().push((index, &path[end + 1..])),
            None => {}
        }
    }
    nested.into_iter().for_each(|(name, paths)| find(members[name].get(), paths, found));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_may_be_in_a_name_or_between_names() {
        let json = r#"{"a": {"b": 1, "c": 2}, "a.b": 3, "ab": 4}"#;
        let found = ["a.b", "a.c", "ab", "a.d", "ab.c"].map(|path| field(json, path));
        assert_eq!(found, [Some("3"), Some("2"), Some("4"), None, None]);
    }
}
