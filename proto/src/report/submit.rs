//! What submitting a job did.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What submitting a job did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SubmitReport {
    /// What became of the job.
    pub action: SubmitAction,
    /// The states that the job did not have before. Each counts from its `since`.
    pub added: Vec<String>,
    /// The states that were emptied. Each counts from its `since`.
    pub reset: Vec<String>,
    /// The states that were erased.
    pub removed: Vec<String>,
    /// The states that are being backfilled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backfilling: Vec<String>,
}

impl From<SubmitAction> for SubmitReport {
    fn from(action: SubmitAction) -> Self {
        Self { action, ..Self::default() }
    }
}

/// What became of a job that was submitted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SubmitAction {
    /// It is new.
    Created,
    /// It was already so.
    #[default]
    Unchanged,
    /// It was already so, and was cancelled or failed. It has been started again.
    Resumed,
    /// It has changed.
    Updated,
    /// Some of its states were emptied, and it is otherwise the same.
    Reset,
    /// It was made from a savepoint.
    Restored,
    /// An action that is newer than this library.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unrecognized,
}

impl fmt::Display for SubmitAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Created => "created",
            Self::Unchanged => "unchanged",
            Self::Resumed => "resumed",
            Self::Updated => "updated",
            Self::Reset => "reset",
            Self::Restored => "restored",
            Self::Unrecognized => "submitted",
        })
    }
}
