//! The fields that a job uses. Only these are decoded.

/// One step into a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Segment {
    Name(String),
}

/// The way to a field. The empty path is the whole record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Path(pub Vec<Segment>);

/// Numbers the fields of a job's events. An event is a slice with a slot for each.
#[derive(Debug, Clone, Default)]
pub struct Fields {
    slots: Vec<Path>,
}

impl Fields {
    /// The slot that a decoder fills from `path`.
    pub fn slot_of(&mut self, path: Path) -> usize {
        self.slots.iter().position(|known| *known == path).unwrap_or_else(|| {
            self.slots.push(path);
            self.slots.len() - 1
        })
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// The slots that come from the record, with their paths.
    pub fn decoded(&self) -> impl Iterator<Item = (usize, &Path)> {
        self.slots.iter().enumerate()
    }
}
