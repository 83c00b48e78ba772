//! What each native request needs before it is looked at.

use qstate_proto::wire::Request;

use crate::api::Role;
use crate::api::timings::Kind;

pub fn role_for(request: &Request) -> Role {
    match request {
        Request::Authenticate(_) => Role::Anyone,
        Request::Locate { .. }
        | Request::Get { .. }
        | Request::GetMany { .. }
        | Request::Scan { .. }
        | Request::Top { .. }
        | Request::Select { .. }
        | Request::Abandon
        | Request::Watch { .. }
        | Request::WatchMore
        | Request::Jobs
        | Request::Status { .. }
        | Request::BackPressure { .. }
        | Request::JobStats { .. }
        | Request::NodeStats
        | Request::Nodes
        | Request::Rejects { .. } => Role::Read,
        Request::Ingest { .. } | Request::IngestMore(_) => Role::Write,
        Request::Peer(_)
        | Request::Submit { .. }
        | Request::SubmitWith { .. }
        | Request::Cancel { .. }
        | Request::Delete { .. }
        | Request::Savepoint { .. }
        | Request::Restore { .. } => Role::Admin,
    }
}

/// Whether a request counts as in flight from its start. A read of given keys counts only if it has
/// to wait. A connection has one upload and one watch, which are not broken off once they have begun.
pub fn starts_in_flight(request: &Request) -> bool {
    !matches!(
        request,
        Request::Get { .. }
            | Request::GetMany { .. }
            | Request::Locate { .. }
            | Request::Authenticate(_)
            | Request::Abandon
            | Request::IngestMore(_)
            | Request::WatchMore
            | Request::Peer(_)
    )
}

/// What a request is timed as. `None` if its answer waits for something to happen.
pub fn kind_of(request: &Request) -> Option<Kind> {
    Some(match (request, role_for(request)) {
        (Request::WatchMore | Request::Abandon | Request::Peer(_), _) => return None,
        (Request::Get { .. }, _) => Kind::Get,
        (Request::GetMany { .. }, _) => Kind::MultiGet,
        (Request::Scan { .. }, _) => Kind::Scan,
        (Request::Top { .. }, _) => Kind::Top,
        (Request::Watch { .. }, _) => Kind::Watch,
        (_, Role::Write) => Kind::Ingest,
        (_, Role::Admin) => Kind::Admin,
        _ => Kind::Other,
    })
}
