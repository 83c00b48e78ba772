//! What each native request needs before it is looked at.

use qstate_proto::wire::Request;

use crate::api::Role::{self, Admin, Anyone, Read, Write};
use crate::api::timings::Kind;

pub struct Admission {
    pub needed: Role,
    /// What it is timed as. `None` if its answer waits for something to happen.
    pub kind: Option<Kind>,
    /// Whether it counts as in flight from its start. A read of given keys counts only if it has to
    /// wait. A connection has one upload and one watch, which are not broken off once they have begun.
    pub starts_in_flight: bool,
}

pub fn admission(request: &Request) -> Admission {
    let (needed, kind, starts_in_flight) = match request {
        Request::Authenticate(_) => (Anyone, Some(Kind::Other), false),
        Request::Locate { .. } => (Read, Some(Kind::Other), false),
        Request::Get { .. } => (Read, Some(Kind::Get), false),
        Request::GetMany { .. } => (Read, Some(Kind::MultiGet), false),
        Request::Scan { .. } => (Read, Some(Kind::Scan), true),
        Request::Top { .. } => (Read, Some(Kind::Top), true),
        Request::Watch { .. } => (Read, Some(Kind::Watch), true),
        Request::Export { .. } => (Read, None, true),
        Request::WatchMore | Request::ExportMore | Request::Abandon => (Read, None, false),
        Request::Select { .. }
        | Request::Jobs
        | Request::Status { .. }
        | Request::BackPressure { .. }
        | Request::JobStats { .. }
        | Request::NodeStats
        | Request::Nodes
        | Request::Rejects { .. } => (Read, Some(Kind::Other), true),
        Request::Ingest { .. }
        | Request::IngestAndRead { .. }
        | Request::DeleteKey { purges: false, .. } => (Write, Some(Kind::Ingest), true),
        Request::IngestMore(_) => (Write, Some(Kind::Ingest), false),
        Request::Peer(_) => (Admin, None, false),
        Request::Submit { .. }
        | Request::SubmitWith { .. }
        | Request::Cancel { .. }
        | Request::Delete { .. }
        | Request::DeleteKey { purges: true, .. }
        | Request::Savepoint { .. }
        | Request::Restore { .. } => (Admin, Some(Kind::Admin), true),
    };
    Admission { needed, kind, starts_in_flight }
}
