//! The Redis of the stories with failovers, and the ways in which its primaries are replaced.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use stream_runtime_suite::raw::Raw;
use stream_runtime_suite::replicated::Replicated;
use stream_runtime_suite::wait::ms;

use crate::storm::{Kind, Storm};

/// Where a story plays.
#[derive(Clone, Copy, PartialEq)]
pub enum Redis {
    WithoutReplicas,
    FailingOver,
    /// The same with `?replicas=0`.
    Unconfirmed,
}

pub struct Failovers {
    pub url: String,
    site: Arc<Mutex<Replicated>>,
    seed: u64,
}

impl Failovers {
    /// By the seed: a Cluster, or Sentinel with one replica or with two.
    pub fn start(redis: Redis, seed: u64) -> Option<Self> {
        let site = match seed % 3 {
            _ if redis == Redis::WithoutReplicas => return None,
            0 => Replicated::cluster(),
            replicas => Replicated::with_sentinel(replicas as usize),
        };
        let url = site.url.clone() + if redis == Redis::Unconfirmed { "?replicas=0" } else { "" };
        Some(Self { url, site: Arc::new(Mutex::new(site)), seed })
    }

    pub fn raw(&self, key: &str) -> Raw {
        self.site.lock().unwrap().raw(key).clone()
    }

    /// Runs a command on the nodes that take it, as another team's producer would on the primary.
    pub fn try_everywhere(&self) -> impl Fn(&redis::Cmd) + use<> {
        let nodes = Vec::from_iter(self.site.lock().unwrap().nodes.iter().map(|node| node.raw.clone()));
        move |command| nodes.iter().for_each(|node| _ = node.connect().and_then(|mut it| command.exec(&mut it)))
    }

    /// Makes most of a storm's faults failovers, of the primaries of these keys.
    pub fn strike_in(&self, storm: &mut Storm, keys: &'static [&str]) {
        let (site, mut rng) = (Arc::clone(&self.site), Rng::with_seed(self.seed));
        storm.only(&[Kind::Kill]);
        storm.also(move || fail_over(&mut site.lock().unwrap(), keys[rng.usize(..keys.len())], &mut rng));
        storm.more_often(Kind::Own, 30);
    }
}

fn fail_over(site: &mut Replicated, key: &str, rng: &mut Rng) {
    // A process counts the replicas each second, and cannot wait for one that it has not seen yet.
    std::thread::sleep(ms(1200));
    let primary = site.primary_of(key);
    match rng.u8(..4) {
        0 => {}
        1 => site.replicas_of(primary).iter().for_each(|replica| replica.raw.run("CLIENT PAUSE 400 ALL")),
        _ => site.cut_replication(primary),
    }
    std::thread::sleep(ms(rng.u64(100..300)));
    if rng.bool() {
        site.crash(key)
    } else {
        site.promote(key)
    }
    site.mend();
    println!("reached a failover: 1");
}
