"""A report as text or as JSON."""

from dataclasses import asdict

from stormray.common.tables import aligned, as_json
from stormray.doctor.examination import FindingsByCheck, has_failed


def report_json(report: FindingsByCheck) -> str:
    items = [{"check": name, **asdict(each)} for name, findings in report.items() for each in findings]
    return as_json({"failed": has_failed(report), "items": items})


def report_text(report: FindingsByCheck) -> str:
    rows = [("CHECK", "STATUS", "FINDING")]
    for name, findings in report.items():
        for each in findings:
            rows.append((name, each.status, each.message))
            if each.fix:
                rows.append(("", "", f"fix: {each.fix}"))
    return "\n".join(aligned(rows))
