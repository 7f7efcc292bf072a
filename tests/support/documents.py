"""FHIR resources that have files attached."""

import base64

ECG_STUDY = {"coding": [{"system": "http://loinc.org", "code": "11524-6"}]}
IN_REPORT = "2024-03-04T23:00:00Z"


def attachment(content):
    if isinstance(content, str):
        return {"url": content}
    return {"contentType": "application/octet-stream", "data": base64.encodebytes(content).decode()}


def document(resource_type, who, *contents, **fields):
    forms = list(map(attachment, contents))
    particular = {
        "DocumentReference": {
            "status": "current",
            "type": ECG_STUDY,
            "context": {
                "period": {"start": IN_REPORT},
                "encounter": [{"reference": "Encounter/7"}],
            },
            "content": [{"attachment": form} for form in forms],
        },
        "DiagnosticReport": {
            "status": "final",
            "code": ECG_STUDY,
            "effectiveDateTime": IN_REPORT,
            "presentedForm": forms,
        },
        "Media": {
            "status": "completed",
            "createdDateTime": IN_REPORT,
            "content": forms[-1] if forms else None,
        },
    }[resource_type]
    subject = {"reference": f"Patient/{who}"}
    return {"resourceType": resource_type, "subject": subject} | particular | fields
