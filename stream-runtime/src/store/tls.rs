//! TLS on rustls, with a crypto provider of our own so that the application needs none.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::dial::Socket;

#[derive(Clone, Default)]
pub(super) struct Certificates {
    pub(super) authority: Option<Vec<u8>>,
    pub(super) client: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Tls(TlsConnector);

impl Tls {
    pub(super) fn new(certificates: &Certificates) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &certificates.authority {
            Some(pem) => chain(pem, "CA certificate")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but the other provider is far heavier to build"
        )]
        let provider = crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let config = match &certificates.client {
            None => config.with_no_client_auth(),
            Some((pem, key)) => {
                let key =
                    PrivateKeyDer::from_pem_slice(key).map_err(|_| "the client's key is not an unencrypted PEM key")?;
                let config = config.with_client_auth_cert(chain(pem, "client certificate")?, key);
                config.map_err(|error| format!("the client certificate cannot be used: {error}"))?
            }
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<Socket> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, socket).await?))
    }
}

fn chain(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain =
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| format!("the {what} is not PEM text; pass the file's contents, not its path"))
}
