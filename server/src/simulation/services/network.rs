//! Carries requests between the nodes of one process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use qstate_proto::wire::{Request, Response};
use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{mpsc, oneshot};

use super::travel;
use crate::cluster::Network;
use crate::exec;
use crate::node::Node;
use crate::query::{self, ReadOptions, Target};
use crate::runtime::{Address, Call, Line, no_owner};

type Inbox = mpsc::UnboundedSender<(Request, oneshot::Sender<Result<Response, ApiError>>)>;

#[derive(Clone, Default)]
pub struct SimulatedNetwork(Arc<Mutex<BTreeMap<Address, Inbox>>>);

impl SimulatedNetwork {
    pub fn serve(&self, address: &str, node: Arc<Node>) {
        let (inbox, mut requests): (Inbox, _) = mpsc::unbounded_channel();
        self.0.lock().insert(address.to_owned(), inbox);
        drop(exec::spawn(async move {
            while let Some((request, reply)) = requests.recv().await {
                let answer = answer(node.clone(), request);
                drop(exec::spawn(async { Ok(reply.send(answer.await).is_ok()) }));
            }
            Ok(())
        }));
    }
}

async fn answer(node: Arc<Node>, request: Request) -> Result<Response, ApiError> {
    let resolve = |read: qstate_proto::wire::Read| {
        let target = Target::new(&*node.job_by_id(read.job)?, &read.state)?;
        Ok::<_, ApiError>((target, ReadOptions::from_wire(read, None)))
    };
    match request {
        Request::Peer(call) => query::answer_peer(node.clone(), Call::decode(&call)?).await,
        Request::GetMany { read, keys } => {
            let (target, options) = resolve(*read)?;
            target.get_many(keys, &options).await.map(Response::Entries)
        }
        Request::Scan { read, scan } => {
            let (target, options) = resolve(*read)?;
            target.scan(&scan, &options).await.map(Response::Page)
        }
        other => unreachable!("the simulated clients cause no {other:?}"),
    }
}

#[async_trait]
impl Network for SimulatedNetwork {
    async fn connect(&self, address: &str, _: bool) -> Result<Box<dyn Line>, ApiError> {
        let inbox = self.0.lock().get(address).cloned().filter(|inbox| !inbox.is_closed());
        Ok(Box::new(inbox.ok_or_else(|| no_owner(format!("{address} is down")))?))
    }
}

#[async_trait]
impl Line for Inbox {
    async fn ask(&self, request: &Request, patience: Duration) -> Result<Response, ApiError> {
        let round_trip = async {
            let (reply, answer) = oneshot::channel();
            travel().await;
            self.send((request.clone(), reply)).ok()?;
            let answer = answer.await.ok();
            travel().await;
            answer
        };
        let answer = tokio::time::timeout(patience, round_trip).await.ok().flatten();
        answer.unwrap_or_else(|| Err(ApiError::new(ErrorCode::Timeout, "simulated: no answer")))
    }
}
