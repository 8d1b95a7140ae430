//! Replicas in one process, on a nats-server of their own. They call each other directly, so the
//! service runs with no gRPC at all.

use std::{
    fs,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use dashmap::DashMap;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture};
use tempfile::TempDir;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::TaskTracker;

use crate::{
    cluster::Replica,
    config::Config,
    nats::Link,
    net::Line,
    proto::{
        api::{outcome::Verdict, *},
        relay::RelayRequest,
    },
    service::{Admin, Caller, Frames, Miss, Peers, Publisher, Router, Workers},
};

/// The subscription that every rig has. It reads `orders.>`.
pub const BILLING: &str = "billing";
const SETTINGS: &str = r#"
[streams.ORDERS]
subjects = ["orders.>"]

[subscriptions.billing]
stream = "ORDERS"
"#;
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Tries until `probe` gives something.
pub async fn until<T>(what: &str, probe: impl AsyncFn() -> Option<T>) -> T {
    let tries = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let found = timeout(PATIENCE, tries).await;
    found.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

struct NatsServer {
    process: Child,
    folder: TempDir,
}

impl NatsServer {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let process = Command::new("nats-server")
            .args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1"])
            .args(["--store_dir", ".", "--ports_file_dir", "."])
            .current_dir(&folder)
            .stderr(Stdio::null())
            .spawn()
            .expect("nats-server is on the PATH");
        Self { process, folder }
    }

    fn url(&self) -> Option<String> {
        let file = format!("nats-server_{}.ports", self.process.id());
        let ports = fs::read(self.folder.path().join(file)).ok()?;
        let ports: serde_json::Value = serde_json::from_slice(&ports).ok()?;
        Some(ports["nats"][0].as_str()?.to_owned())
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Rig {
    nats: NatsServer,
    network: Arc<Network>,
}

impl Rig {
    /// Also returns the first replica, which owns `BILLING`.
    pub async fn start() -> (Self, Gateway) {
        let rig = Self {
            nats: NatsServer::start(),
            network: Arc::default(),
        };
        let owner = rig.add_replica().await;
        (rig, owner)
    }

    /// Returns once the new replica sees `BILLING` running.
    pub async fn add_replica(&self) -> Gateway {
        let url = until("nats-server", async || self.nats.url()).await;
        let file = format!("[nats]\nurl = \"{url}\"\n{SETTINGS}");
        let config = Config::parse("test.toml", file.as_bytes(), &|_| None).unwrap();
        let link = Link::open(Arc::new(config.nats.clone()), "test")
            .await
            .unwrap();
        // Nothing listens at this address. It only names the replica.
        let address = format!("127.0.0.1:{}", self.network.0.len() + 1);
        let replica = Replica::new(
            link.clone(),
            &config,
            address.clone(),
            address.parse().unwrap(),
        );
        tokio::spawn(replica.clone().run(config));
        let router = Router::new(replica.clone(), self.network.clone());
        let gateway = Gateway {
            admin: Admin::new(router.clone()),
            workers: Workers::new(router, TaskTracker::new()),
            publisher: Arc::new(Publisher::new(link)),
            address: address.clone(),
            replica,
        };
        self.network.0.insert(address, gateway.clone());
        let is_running = async || {
            let status = gateway
                .admin
                .get_live_status(Caller::anyone(), BILLING.into());
            status.await.ok().filter(|status| status.state == "running")
        };
        until("the subscription to run", is_running).await;
        gateway
    }
}

/// One replica's service.
#[derive(Clone)]
pub struct Gateway {
    pub address: String,
    pub replica: Arc<Replica>,
    pub admin: Admin,
    pub workers: Workers,
    pub publisher: Arc<Publisher>,
}

pub fn order(id: &str) -> Publication {
    Publication {
        subject: "orders.new".into(),
        id: id.into(),
        payload: "secret".into(),
        ..Publication::default()
    }
}

impl Gateway {
    pub async fn publish(&self, messages: impl Into<Vec<Publication>>) {
        let request = PublishRequest {
            messages: messages.into(),
        };
        let response = self.publisher.publish(Caller::anyone(), request).await;
        for result in response.unwrap().results {
            assert_eq!(result.error, None);
        }
    }

    pub async fn status(&self) -> SubscriptionStatus {
        let status = self.admin.get_live_status(Caller::anyone(), BILLING.into());
        status.await.unwrap()
    }

    pub async fn until_counts(&self, what: &str, test: impl Fn(Counts) -> bool) {
        until(what, async || {
            self.status().await.counts.filter(|&counts| test(counts))
        })
        .await;
    }

    /// A worker of `BILLING` that takes one message at a time.
    pub async fn worker(&self, caller: Caller) -> Worker {
        let (requests, queue) = mpsc::channel(4);
        let frames = self.workers.work(
            caller,
            Line::new(([127, 0, 0, 1], 0).into()),
            ReceiverStream::new(queue).map(Ok).boxed(),
        );
        let open = Open {
            subscription: BILLING.into(),
            ..Open::default()
        };
        let first = WorkRequest {
            open: Some(open),
            ..WorkRequest::default()
        };
        requests.send(first).await.unwrap();
        Worker { requests, frames }
    }
}

pub struct Worker {
    requests: mpsc::Sender<WorkRequest>,
    pub frames: Frames,
}

impl Worker {
    /// Gives the next delivery this verdict, and returns the delivery's id.
    pub async fn answer(&mut self, verdict: Verdict) -> String {
        let Delivery { id, lease, .. } = loop {
            let frame = timeout(PATIENCE, self.frames.next()).await.unwrap();
            if let Some(delivery) = frame.unwrap().unwrap().deliveries().next() {
                break delivery;
            }
        };
        let outcomes = vec![Outcome {
            lease,
            verdict: Some(verdict),
        }];
        let frame = WorkRequest {
            outcomes,
            ..WorkRequest::default()
        };
        self.requests.send(frame).await.unwrap();
        id
    }
}

/// The replicas by address.
#[derive(Default)]
struct Network(DashMap<String, Gateway>);

impl Network {
    fn at(&self, address: &str) -> Gateway {
        self.0.get(address).unwrap().clone()
    }
}

impl Peers for Network {
    fn admin<'a>(
        &'a self,
        address: &'a str,
        caller: &'a Caller,
        method: &'a str,
        request: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Miss>> {
        let (admin, mut caller) = (self.at(address).admin, caller.clone());
        caller.forwarded = true;
        async move { Ok(admin.call_by_name(caller, method, request).await?) }.boxed()
    }

    fn relay<'a>(
        &'a self,
        address: &'a str,
        caller: &'a Caller,
        requests: mpsc::Receiver<RelayRequest>,
    ) -> BoxFuture<'a, Result<(WorkResponse, Frames), Miss>> {
        let requests = ReceiverStream::new(requests).map(Ok).boxed();
        let mut frames = self.at(address).workers.relay(caller.clone(), requests);
        async move { Ok((frames.try_next().await?.unwrap(), frames)) }.boxed()
    }
}
