//! Asking InLong's Manager for a group's nodes, and keeping its last good answer on disk.
//!
//! The cache is one JSON object: `version` (1), the `url` and `group` that were asked, and the
//! Manager's `data` with only `nodeList` (`ip`, `port`), `maxPacketLength` and any `isSwitch` in it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::Http;

const CACHE_VERSION: u32 = 1;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// InLong's Manager, or a dp collector's HTTP port.
#[derive(Clone, Debug)]
pub struct Manager {
    /// Where it is, and how to log in.
    pub service: Http,
    /// The group whose nodes to ask for. Other groups can be sent to the same nodes.
    pub group: String,
    /// A file for the last good list, which serves when the Manager is away at start-up.
    pub cache: Option<PathBuf>,
}

#[derive(Clone, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cluster {
    node_list: Option<Vec<Node>>,
    max_packet_length: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) is_switch: Option<i64>,
}

#[derive(Clone, Deserialize, Serialize, PartialEq)]
struct Node {
    ip: Option<String>,
    port: Option<i64>,
}

#[derive(Deserialize, Serialize)]
struct Cache {
    version: u32,
    url: String,
    group: String,
    data: Cluster,
}

impl Manager {
    /// With no login and no cache.
    pub fn new(url: impl Into<String>, group: impl Into<String>) -> Self {
        Self { service: Http::new(url), group: group.into(), cache: None }
    }

    pub(super) fn ask(&self) -> io::Result<Cluster> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            success: bool,
            err_msg: Option<String>,
            data: Option<Cluster>,
        }

        let group = utf8_percent_encode(&self.group, ESCAPED);
        let path = format!("/inlong/manager/openapi/dataproxy/getIpList/{group}");
        let reply: Reply = self.service.post(&path, [("protocolType", "TCP")])?;
        if !reply.success {
            let text = reply.err_msg.unwrap_or_default();
            return Err(io::Error::other(format!("the Manager refused: {text:?}")));
        }
        let cluster = reply.data.filter(|cluster| cluster.nodes().next().is_some());
        let cluster = cluster.ok_or_else(|| {
            io::Error::other(format!("the Manager lists no node for the group {:?}", self.group))
        })?;
        if let Some(path) = self.cache.as_ref().filter(|_| self.cached().as_ref() != Some(&cluster))
            && let Err(error) = self.save(path, &cluster)
        {
            tracing::warn!("cannot keep the node list in {}: {error}", path.display());
        }
        Ok(cluster)
    }

    pub(super) fn cached(&self) -> Option<Cluster> {
        let cache: Cache =
            serde_json::from_slice(&std::fs::read(self.cache.as_ref()?).ok()?).ok()?;
        let ours = cache.url == self.service.url && cache.group == self.group;
        (cache.version == CACHE_VERSION && ours).then_some(cache.data)
    }

    fn save(&self, path: &Path, cluster: &Cluster) -> io::Result<()> {
        let (url, group, data) = (self.service.url.clone(), self.group.clone(), cluster.clone());
        let folder = path.parent().unwrap_or(Path::new(""));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&Cache { version: CACHE_VERSION, url, group, data })?)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }
}

impl Cluster {
    /// The nodes that have both a host and a port.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (&str, u16)> {
        self.node_list.iter().flatten().filter_map(|node| {
            let host = node.ip.as_deref().map(str::trim).filter(|host| !host.is_empty())?;
            Some((host, u16::try_from(node.port?).ok().filter(|&port| port > 0)?))
        })
    }

    pub(super) fn max_packet(&self) -> Option<usize> {
        self.max_packet_length?.try_into().ok()
    }
}
