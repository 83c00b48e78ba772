//! What a state takes from an event or a row: its key, and its aggregates' inputs.

use std::sync::Arc;

use crate::aggregate::Aggregates;
use crate::expr::{Datum, Expr, Fault, Scope};

#[derive(Clone)]
pub struct Extractor {
    /// The state's index.
    pub state: usize,
    pub key: Expr,
    pub delete_when: Option<Expr>,
    /// The state's `where`.
    pub filter: Option<Expr>,
    pub dedup_by: Option<Expr>,
    pub aggregates: Arc<Aggregates>,
}

impl Extractor {
    /// The key that the state gives an event, if it takes it, and whether it is deleted. Its input is
    /// appended to `input`.
    #[inline(always)]
    pub fn evaluate<'a>(
        &'a self,
        event: Scope<'_, 'a>,
        input: &mut Vec<u8>,
    ) -> Result<Option<(&'a str, bool)>, Fault> {
        let is_deletion = self.delete_when.as_ref().map_or(Ok(false), |it| it.holds(event))?;
        if !is_deletion && !self.filter.as_ref().map_or(Ok(true), |it| it.holds(event))? {
            return Ok(None);
        }
        let Some(key) = self.key.eval(event)?.to_key(event.arena) else { return Ok(None) };
        if let Some(id) = &self.dedup_by {
            Datum::encode(id.eval(event)?.to_key(event.arena).map(Datum::Text), input);
        }
        if !is_deletion {
            self.aggregates.write_inputs(event, input)?;
        }
        Ok(Some((key, is_deletion)))
    }
}
