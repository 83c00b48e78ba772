//! A `lookup` step, compiled.

use jiff::tz::TimeZone;
use qstate_proto::wire::WindowQuery;

use super::spec::LookupSpec;
use super::windows::window_query;
use crate::expr::Parts;
use crate::text::Invalid;

#[derive(Clone, derive_more::Deref)]
pub struct Lookup {
    #[deref]
    pub spec: LookupSpec,
    /// How many parts its key has, if that is a list of them.
    pub key_parts: Option<usize>,
    /// What the later steps and the states read of the value.
    pub parts: Parts,
}

impl LookupSpec {
    /// The windows that it reads of a state in `zone`, and for `spans` each as it was written.
    pub fn query(
        &self,
        zone: Option<&TimeZone>,
    ) -> Result<(Option<WindowQuery>, Vec<String>), Invalid> {
        window_query(
            |name| self.windows.iter().find(|(it, _)| *it == name).map(|(_, text)| text.clone()),
            zone,
        )
    }
}
