//! The status of every stream, or of one. What cannot be read spoils only its own row.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream;

use super::doctor::{self, Finding, Severity};
use super::status::{self, Overview, StreamStatus};
use super::{Admin, MAX_STREAMS, partitions};
use crate::Error;
use crate::store::partitions::names;
use crate::store::{GroupStore, Keys, StreamFacts};
use crate::support::lock;

impl Admin {
    /// Finds the streams, up to 5,000, and describes each. It fails only if no node answers.
    pub async fn overview(&self) -> Result<Overview, Error> {
        let found = self.store.streams(MAX_STREAMS).await?;
        let described = stream::iter(found.names).map(|name| self.describe(name)).buffered(16);
        let mut streams: Vec<_> = described.collect::<Vec<_>>().await.into_iter().flatten().collect();
        streams.extend(found.not_utf8.into_iter().map(|(name, length)| StreamStatus {
            length,
            ..StreamStatus::unreadable(
                name.escape_ascii().to_string(),
                "its name is not UTF-8, so only its length is known",
            )
        }));
        Ok(Overview::new(streams, found.truncated, found.errors.iter().map(ToString::to_string).collect()))
    }

    /// Returns `None` for a key that is no stream, as one may have become since the scan.
    async fn describe(&self, name: String) -> Option<StreamStatus> {
        match self.store.describe(&name).await {
            Ok(facts) => Some(self.status_of(&facts).await),
            Err(error) if error.code() == "WRONGTYPE" => None,
            Err(error) => Some(StreamStatus::unreadable(self.store.prefix().short(&name), error)),
        }
    }

    async fn status_of(&self, stream: &StreamFacts) -> StreamStatus {
        let mut status = status::of_stream(&self.store, stream).await;
        for (group, row) in status.groups.iter_mut().zip(stream.readers()) {
            let standstill = lock(&self.standstills).note(stream, row, group.should_be_reading());
            group.findings.extend(doctor::of_standstill(stream, row, group, standstill));
        }
        status
    }

    /// Describes one stream.
    pub async fn status(&self, stream: &str) -> Result<StreamStatus, Error> {
        let key = self.store.prefix().full(stream);
        let Some(count) = self.store.partition_count(&key).await? else {
            let plain = self.status_of(&self.existing(stream).await?).await;
            return Ok(partitions::merged(vec![plain]).remove(0));
        };
        let mut parts = Vec::from_iter(
            join_all(names(&key, Some(count)).into_iter().map(|name| self.describe(name))).await.into_iter().flatten(),
        );
        // A key of another type is not a stream, so it is left out without an error.
        if let Some(plain) = self.store.describe(&key).await.ok().filter(|plain| plain.last.is_some()) {
            parts.push(self.status_of(&plain).await);
        }
        let unreadable =
            || StreamStatus::unreadable(stream.to_owned(), "keys of another type have the names of its partitions");
        Ok(partitions::merged(parts).into_iter().next().unwrap_or_else(unreadable))
    }

    /// The [`backlog`](super::GroupStatus::backlog) of one group or cursor, for an autoscaler. It needs no worker.
    ///
    /// A group that no worker has created yet has the whole stream before it.
    pub async fn backlog(&self, stream: &str, group: &str) -> Result<u64, Error> {
        let mut backlog = 0;
        for part in self.parts(stream).await? {
            let store = GroupStore::for_operator(&self.store, Keys::new(&part.name, group, None));
            backlog += match part.readers().find(|row| row.name == group) {
                Some(row) => store.survey(&part, row).await?.figures.backlog,
                None => part.length + part.schedule.overdue,
            };
        }
        Ok(backlog)
    }

    /// What endangers entries, the most severe first.
    pub async fn doctor(&self) -> Result<Vec<Finding>, Error> {
        self.diagnose(&self.overview().await?).await
    }

    pub(crate) async fn diagnose(&self, overview: &Overview) -> Result<Vec<Finding>, Error> {
        let groups = overview.streams.iter().flat_map(|stream| &stream.groups);
        let mut findings: Vec<_> = self.store.servers().await?.iter().flat_map(doctor::of_server).collect();
        findings.extend(overview.errors.iter().map(|error| doctor::unreadable("the streams of a node", error)));
        for StreamStatus { stream, error, .. } in &overview.streams {
            let unreadable = error.as_ref().map(|error| doctor::unreadable(&format!("stream {stream}"), error));
            findings.extend(unreadable.map(|finding| Finding { stream: Some(stream.clone()), ..finding }));
        }
        findings.extend(groups.flat_map(|group| &group.findings).filter(|it| it.severity != Severity::Notice).cloned());
        findings.extend(overview.streams.iter().flat_map(|stream| stream.findings.clone()));
        findings.sort_by_key(|finding| (finding.severity, finding.rank()));
        Ok(findings)
    }
}
