//! Certificates, CRLs, OCSP answers and timestamps, all made by the real `openssl`.

use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use x509_parser::prelude::FromDer as _;
use x509_parser::signature_value::EcdsaSigValue;

use super::*;

pub const CA: &str = "basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign,cRLSign";
pub const LEAF: &str = "keyUsage=critical,digitalSignature\nextendedKeyUsage=codeSigning";
pub const TSA: &str = "keyUsage=critical,digitalSignature\nextendedKeyUsage=critical,timeStamping";

const CONFIG: &str = "\
[ca]\ndefault_ca=own\n[own]\ndatabase=index.txt\nnew_certs_dir=.\ncrlnumber=crlnumber\nrand_serial=yes\nunique_subject=no
private_key=key.pem\ndefault_md=sha256\npolicy=anything\n[anything]\nCN=optional\n[req]\nstring_mask=default\nutf8=yes\ndistinguished_name=anything
[tsa]\ndefault_tsa=stamps\n[stamps]\nserial=crlnumber\nsigner_cert=cert.pem\nsigner_key=key.pem\nsigner_digest=sha256
default_policy=1.2.3.4\ndigests=sha256\ness_cert_id_alg=sha256\n";

#[derive(Clone)]
pub struct Spec {
    pub subject: String,
    /// This is a curve, or the bits of an RSA key.
    pub key: &'static str,
    pub extensions: String,
    /// These say how its issuer signs it.
    pub signing: &'static str,
    pub period: [Timestamp; 2],
}

#[derive(Clone)]
pub struct Cert {
    folder: Arc<TempDir>,
    /// In DER, from itself to its root.
    pub chain: Vec<Vec<u8>>,
    pub key: &'static str,
}

pub fn spec(name: &str, extensions: &str) -> Spec {
    let subject = format!("/C=US/ST=WA/O=Acme/CN={name}");
    Spec {
        subject,
        key: "P-256",
        extensions: extensions.to_owned(),
        signing: "-md sha256",
        period: [in_hours(-24), in_hours(24 * 365)],
    }
}

impl Spec {
    pub fn self_signed(&self) -> Cert {
        let cert = self.requested();
        self.certify(cert.clone(), &cert, "-selfsign")
    }

    pub fn issued_by(&self, issuer: &Cert) -> Cert {
        self.certify(self.requested(), issuer, "-cert cert.pem")
    }

    fn requested(&self) -> Cert {
        let cert = Cert { folder: Arc::new(scratch_dir("pki").unwrap()), chain: Vec::new(), key: self.key };
        for (file, content) in
            [("config", CONFIG), ("index.txt", ""), ("crlnumber", "01\n"), ("extensions", &self.extensions)]
        {
            cert.write(file, content);
        }
        let key = if self.key.starts_with('P') {
            format!("ec -pkeyopt ec_paramgen_curve:{}", self.key)
        } else {
            format!("rsa:{}", self.key)
        };
        cert.openssl(&format!(
            "req -config config -new -nodes -newkey {key} -keyout key.pem -subj {} -out request.pem",
            self.subject
        ));
        cert
    }

    fn certify(&self, mut cert: Cert, issuer: &Cert, as_issuer: &str) -> Cert {
        let [start, end] = self.period.map(|time| time.strftime("%Y%m%d%H%M%SZ"));
        let [request, extensions, out] =
            ["request.pem", "extensions", "cert.pem"].map(|file| cert.path(file));
        issuer.openssl(&format!(
            "ca -config config -batch -notext -preserveDN {as_issuer} {} -startdate {start} -enddate {end} -in {request} -extfile {extensions} -out {out}",
            self.signing
        ));
        cert.chain = [vec![pem::parse(cert.pem()).unwrap().into_contents()], issuer.chain.clone()].concat();
        cert
    }
}

impl Cert {
    pub fn pem(&self) -> String {
        String::from_utf8(self.read("cert.pem")).unwrap()
    }

    pub fn der(&self) -> Vec<u8> {
        self.chain[0].clone()
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    /// RSA is with PSS, and an ECDSA signature is its two numbers side by side.
    pub fn sign(&self, algorithm: &str, message: &[u8]) -> Vec<u8> {
        let options = if algorithm.starts_with("PS") {
            " -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"
        } else {
            ""
        };
        let signature = self.convert(
            message,
            &format!(
                "dgst -sha{} -sign key.pem{options} -out OUT IN",
                algorithm.trim_start_matches(char::is_alphabetic)
            ),
        );
        let Some(bits) = self.key.strip_prefix("P-") else { return signature };
        let width = bits.parse::<usize>().unwrap().div_ceil(8);
        let (_, EcdsaSigValue { r, s }) = EcdsaSigValue::from_der(&signature).unwrap();
        let padded = [r, s].map(|number| [&vec![0; width], number.as_ref()].concat());
        padded.iter().flat_map(|number| &number[number.len() - width..]).copied().collect()
    }

    /// `chain` is the CA that its token carries beside its own certificate.
    pub fn stamp(&self, signature: &[u8], accuracy_seconds: u32, chain: &Cert) -> Vec<u8> {
        self.write("stamping", format!("{CONFIG}accuracy=secs:{accuracy_seconds}, millisecs:500\n"));
        let query = self.convert(signature, "ts -query -sha256 -cert -data IN -out OUT");
        self.convert(
            &query,
            &format!(
                "ts -reply -config stamping -chain {} -queryfile IN -token_out -out OUT",
                chain.path("cert.pem")
            ),
        )
    }

    pub fn revoke(&self, issued: &Cert) {
        self.openssl(&format!("ca -config config -cert cert.pem -revoke {}", issued.path("cert.pem")));
    }

    pub fn crl(&self, seconds: u32, extensions: &str) -> Vec<u8> {
        let config = format!("{CONFIG}[listed]\nauthorityKeyIdentifier=keyid\n{extensions}\n");
        let text = self.convert(
            config.as_bytes(),
            &format!("ca -config IN -cert cert.pem -gencrl -crlexts listed -crlsec {seconds} -out OUT"),
        );
        pem::parse(text).unwrap().into_contents()
    }

    pub fn ocsp(&self, request: &[u8], signer: &Cert) -> Vec<u8> {
        let [certificate, key] = ["cert.pem", "key.pem"].map(|file| signer.path(file));
        self.convert(request, &format!("ocsp -index index.txt -CA cert.pem -rsigner {certificate} -rkey {key} -nmin 60 -reqin IN -respout OUT"))
    }

    /// Runs a command that reads the file IN and writes the file OUT.
    fn convert(&self, input: &[u8], command: &str) -> Vec<u8> {
        let [from, to] = ["in", "out"].map(|end| format!("{:x}.{end}", rand::random::<u64>()));
        self.write(&from, input);
        self.openssl(&command.replace(" IN", &format!(" {from}")).replace(" OUT", &format!(" {to}")));
        self.read(&to)
    }

    fn openssl(&self, arguments: &str) {
        let mut command = Command::new(tools::find("openssl").unwrap());
        run(command.current_dir(self.folder.path()).args(arguments.split(' ')), "").unwrap().ok().unwrap();
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(file), content).unwrap();
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.path(file)).unwrap()
    }
}
