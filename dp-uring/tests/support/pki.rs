//! A throwaway certificate authority.

use std::fs;
use std::path::PathBuf;

use dp_uring::Identity;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

/// Its files last as long as it does.
pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::OrganizationName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let this = Self { issuer, folder: TempDir::new().unwrap() };
        fs::write(this.certificate(), this.issuer.pem()).unwrap();
        this
    }

    /// The authority's own PEM file.
    pub(crate) fn certificate(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// A certificate for a host name or an address, good for either side.
    pub(crate) fn issue(&self, name: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        let signed = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.issuer);
        let write = |suffix: &str, pem: String| {
            let path = self.folder.path().join(format!("{name}.{suffix}"));
            fs::write(&path, pem).unwrap();
            path
        };
        Identity {
            certificate: write("crt", signed.unwrap().pem()),
            key: write("key", key.serialize_pem()),
        }
    }
}
