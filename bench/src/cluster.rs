//! Several nodes with default settings, on the services that `make` has started.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use qstate_client::{NodeReport, QueryableStateClient};
use tokio::time::sleep;

use crate::process::Process;
use crate::settings::{Settings, provided};

const PATIENCE: Duration = Duration::from_secs(300);

pub struct Cluster {
    pub nodes: Vec<Process>,
    pub client: QueryableStateClient,
}

impl Cluster {
    pub async fn start(settings: &Settings, nodes: usize) -> Result<Self> {
        let name = format!("bench{}", fastrand::u64(..));
        let (etcd, kafka) = (provided("ETCD_URLS")?, provided("KAFKA_BROKERS")?);
        let checkpoints = format!("{}/{name}", provided("CHECKPOINTS_URL")?);
        let flags = [
            "--cluster-name",
            &name,
            "--etcd",
            &etcd,
            "--kafka",
            &kafka,
            "--checkpoints",
            &checkpoints,
        ];
        let nodes = (0..nodes)
            .map(|_| Process::start(&settings.server()?, &flags))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self { client: connect(&nodes).await?, nodes })
    }

    pub async fn another_client(&self) -> Result<QueryableStateClient> {
        connect(&self.nodes).await
    }

    /// Waits until the jobs' `partitions` are spread over all nodes, each with a warm standby if it can have one.
    pub async fn settle(&self, partitions: u32) -> Result<()> {
        let (began, count) = (Instant::now(), self.nodes.len());
        loop {
            let nodes = self.client.nodes().await?;
            let (owned, standby) =
                nodes.iter().fold((0, 0), |sum, it| (sum.0 + it.owned, sum.1 + it.standby));
            let has_share = |it: &&NodeReport| it.owned >= partitions / count as u32;
            if (owned, standby) == (partitions, partitions * u32::from(count > 1))
                && nodes.iter().filter(has_share).count() == count
            {
                return Ok(());
            }
            ensure!(began.elapsed() < PATIENCE, "the cluster does not settle: {nodes:?}");
            sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn connect(nodes: &[Process]) -> Result<QueryableStateClient> {
    let addresses = Vec::from_iter(nodes.iter().map(|node| node.address.as_str()));
    Ok(QueryableStateClient::connect(addresses.join(",")).await?)
}
