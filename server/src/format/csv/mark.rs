//! The decimal mark of a table.

use serde::{Deserialize, Serialize};

use crate::expr::DecimalMark;
use crate::expr::number::{self, Spelling};

/// What the start of a table shows of its decimal mark. It is stored in bookmarks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Point,
    Comma,
    /// It could be either, so `1.250` and `1,250` are both in doubt.
    Either,
    /// The sample has no evidence for or against a point. Only `1,250` is in doubt.
    Unshown,
}

impl Mark {
    /// `cells` are those of the first rows, each with whether the job uses its column. Only those
    /// columns can settle the mark, since another may hold versions or lists.
    pub fn shown_by<'c>(cells: impl Iterator<Item = (&'c str, bool)>, delimiter: u8) -> Self {
        let (mut has_point, mut has_comma, mut may_have_comma) = (false, false, false);
        for (cell, is_used) in cells.filter(|(cell, _)| cell.contains(['.', ','])) {
            let shown = number::evidence(cell);
            has_point |= is_used && shown == Some(DecimalMark::Point);
            has_comma |= is_used && shown == Some(DecimalMark::Comma);
            may_have_comma |= shown == Some(DecimalMark::Comma) || is_in_doubt(cell);
        }
        match (has_point, has_comma, delimiter) {
            (true, false, _) | (_, false, b',') => Self::Point,
            // Between commas, "1,2" is as likely a list as a fraction, so its text is left alone.
            (true, true, _) | (_, _, b',') => Self::Either,
            (false, true, _) => Self::Comma,
            // Semicolons are the delimiter of the places that write decimal commas.
            _ if delimiter == b';' || may_have_comma => Self::Either,
            _ => Self::Unshown,
        }
    }

    /// How to read `cell` if it is needed as a number.
    #[inline]
    pub fn of(self, cell: &str) -> DecimalMark {
        match self {
            Self::Comma => DecimalMark::Comma,
            Self::Either => DecimalMark::Either,
            Self::Unshown if is_in_doubt(cell) => DecimalMark::Either,
            Self::Point | Self::Unshown => DecimalMark::Point,
        }
    }
}

/// Whether the comma in `cell` could start a fraction or separate thousands.
fn is_in_doubt(cell: &str) -> bool {
    cell.contains(',') && matches!(number::spelling(cell, DecimalMark::Either), Spelling::Ambiguous)
}
