//! The sequencer's side of the shares that other nodes read.

use std::time::Duration;

use itertools::Itertools;
use qstate_proto::JobId;
use tokio::time::sleep;

use super::Decoding;
use crate::router::{Division, Readers, Share, Step, Stop};
use crate::runtime::peers::{Call, Peers};

/// A node that is dead is given up on sooner, with its lease.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const END_WAIT: Duration = Duration::from_millis(200);
const STOP_POLL: Duration = Duration::from_millis(50);

/// The owners of the job's partitions. They are spread evenly, can run the job, and are not leaving.
pub struct OtherReaders<'r> {
    pub job: JobId,
    pub partitions: u32,
    pub peers: &'r (dyn Peers + 'static),
    pub decoding: &'r Decoding,
}

impl Readers for OtherReaders<'_> {
    fn nodes(&self) -> Vec<String> {
        let owners = (0..self.partitions).filter_map(|it| self.peers.holders(self.job, it)?.owner);
        owners.filter(|it| Some(&**it) != self.peers.address()).sorted().dedup().collect()
    }

    fn steps(
        &self,
        node: &str,
        of: (usize, Division),
        share: Option<Share>,
        stop: &Stop,
    ) -> Result<Vec<Step>, String> {
        let call = Call::Share { job: self.job, plan: self.decoding.plan, of, share };
        let stopped = async {
            while !stop.sleep(Duration::ZERO) {
                sleep(STOP_POLL).await;
            }
        };
        self.decoding.waiter.block_on(async {
            tokio::select! {
                steps = self.peers.call(node, &call, ANSWER_WAIT) => steps.map_err(|it| it.message),
                () = stopped => Ok(Vec::new()),
            }
        })
    }

    fn end(&self, node: &str, of: (usize, Division)) {
        let _ = self.decoding.waiter.block_on(self.peers.call::<()>(
            node,
            &Call::EndShare { job: self.job, of },
            END_WAIT,
        ));
    }
}
