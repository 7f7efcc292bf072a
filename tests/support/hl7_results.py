"""HL7 v2 results that carry an ECG file, as a cart sends them."""

import base64
import uuid

TAKEN = "20240705093012"


def ed(content, kind="application^dicom", status="F"):
    return obx(f"^{kind}^Base64^{base64.b64encode(content).decode()}", status=status)


def obx(value, kind="ED", status="F"):
    return f"OBX|1|{kind}|11524-6^EKG study^LN||{value}||||||{status}"


def oru(who, *rows, status="F", taken=TAKEN[:12], order="1", born="19500301"):
    return "\r".join([
        f"MSH|^~\\&|CART|WARD|||20250115120000-0500||ORU^R01^ORU_R01|{uuid.uuid4().hex}|P|2.5.1",
        f"PID|1||9{who}^^^WARD^PI~{who}^^^&1.2.3&ISO^MR||Secret^Ann||{born}|F",
        f"OBR|1||{who}-{order}^CART|93000^12 lead ECG^C4|||{taken}{'|' * 18}{status}",
        *rows,
    ])  # fmt: skip
