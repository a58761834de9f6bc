//! Numeric ids and secrets, as sessions look them up.

use std::collections::BTreeMap;
use std::io;

use dp_core::session::Directory;
use dp_proto::crypto::Credentials;
use dp_proto::{Attrs, Code};

use super::config::invalid;
use super::{NumericId, Secret};

pub(super) struct Tables {
    /// Stream number 0 stands for the group alone.
    names: BTreeMap<(u16, u16), (String, Option<String>)>,
    secrets: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Tables {
    pub(super) fn new(ids: &[NumericId], secrets: &[Secret]) -> io::Result<Self> {
        let mut tables = Self { names: BTreeMap::new(), secrets: BTreeMap::new() };
        for NumericId { group_num, stream_num, group, stream } in ids {
            let bad = |why: &str| invalid(format!("numeric id {group_num}.{stream_num}: {why}"));
            if *group_num == 0 || *stream_num == 0 {
                return Err(bad("numbers start at 1"));
            }
            for name in [group, stream] {
                Attrs::check_name(name).map_err(|why| bad(&format!("name {name:?}: {why}")))?;
            }
            for (number, stream) in [(0, None), (*stream_num, Some(stream.clone()))] {
                let names = (group.clone(), stream);
                let earlier = tables.names.insert((*group_num, number), names.clone());
                if earlier.is_some_and(|earlier| earlier != names) {
                    return Err(bad("an earlier entry gives this number another name"));
                }
            }
        }
        for Secret { user, secret } in secrets {
            if secret.is_empty() {
                return Err(invalid(format!("the secret of user {user:?} is empty")));
            }
            if tables.secrets.insert(user.clone().into(), secret.clone().into()).is_some() {
                return Err(invalid(format!("user {user:?} has two secrets; keep one")));
            }
        }
        Ok(tables)
    }
}

impl Directory for Tables {
    fn names(&self, group: u16, stream: u16) -> Result<(&str, Option<&str>), Code> {
        match self.names.get(&(group, stream)) {
            Some((group, stream)) => Ok((group, stream.as_deref())),
            None if self.names.is_empty() => Err(Code::NO_ID_MAP),
            None => Err(Code::UNKNOWN_NUMBER),
        }
    }

    fn verify(&self, attrs: Attrs<'_>) -> Option<bool> {
        let secret_of = |user: &[u8]| self.secrets.get(user).map(Vec::as_slice);
        (!self.secrets.is_empty()).then(|| Credentials::verify(attrs, secret_of).is_some())
    }
}
