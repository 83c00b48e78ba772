//! The fields that a job uses. Only these are decoded.

use std::fmt;

/// One step into a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Segment {
    Name(String),
    /// Counts from 0.
    Index(usize),
}

/// The way to a field. The empty path is the whole record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Path(pub Vec<Segment>);

/// As in `actor.tags[0]`, which is also how a flattened export names the column.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, segment)| match segment {
            Segment::Name(name) if depth == 0 => f.write_str(name),
            Segment::Name(name) => write!(f, ".{name}"),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// What a job reads of a value that it has looked up or joined.
#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    At(Path),
    /// Only whether it is NULL.
    Presence,
}

/// Each with its slot.
pub type Parts = Vec<(Part, usize)>;

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(path) => write!(f, "{:?}", path.0),
            Self::Presence => f.write_str("?"),
        }
    }
}

/// Numbers the fields of a job's events. An event is a slice with a slot for each.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fields {
    /// `None` for a slot that a step fills.
    slots: Vec<Option<Path>>,
    /// The slot for `event_time()`, if the job uses that. The router fills it.
    pub event_time: Option<usize>,
}

impl Fields {
    /// The slot that a decoder fills from `path`.
    pub fn slot_of(&mut self, path: Path) -> usize {
        let path = Some(path);
        self.slots.iter().position(|known| *known == path).unwrap_or_else(|| self.new_slot(path))
    }

    /// A new slot. With no `path`, it is for a step to fill.
    pub(super) fn new_slot(&mut self, path: Option<Path>) -> usize {
        self.slots.push(path);
        self.slots.len() - 1
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// The slots that come from a field of the record, with their paths.
    pub fn named(&self) -> impl Iterator<Item = (usize, &Path)> {
        let paths =
            self.slots.iter().enumerate().filter_map(|(slot, path)| Some((slot, path.as_ref()?)));
        paths.filter(|(_, path)| !path.0.is_empty())
    }

    /// The slot for the whole record as a JSON object, if the job uses that.
    pub fn whole(&self) -> Option<usize> {
        self.slots.iter().position(|path| path.as_ref().is_some_and(|path| path.0.is_empty()))
    }
}
