import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("courses", "0006_handed_over"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ToolKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pem", models.TextField(blank=True, help_text="The private key. Empty until it is made.")),
            ],
        ),
        migrations.CreateModel(
            name="Link",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("deployment", models.CharField(max_length=255)),
                ("context_id", models.CharField(max_length=255)),
                ("title", models.CharField(blank=True, max_length=255)),
                (
                    "has_course_roles",
                    models.BooleanField(help_text="The platform gives roles in the course, not just on the campus."),
                ),
                ("roster_url", models.CharField(blank=True, max_length=1000)),
                ("follows_roster", models.BooleanField(default=True)),
                ("roster_due_at", models.DateTimeField(default=django.utils.timezone.now, null=True)),
                ("roster_read_at", models.DateTimeField(null=True)),
                ("roster_report", models.TextField(blank=True)),
                ("roster_fault", models.TextField(blank=True)),
                ("columns_url", models.CharField(blank=True, max_length=1000)),
                ("scopes", models.JSONField(default=list, help_text="What the platform allows in its gradebook.")),
                ("marks_due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("marks_failures", models.PositiveIntegerField(default=0, help_text="In a row.")),
                ("marks_fault", models.TextField(blank=True)),
                (
                    "course",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lti_link", to="courses.course"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Column",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "url",
                    models.CharField(blank=True, help_text="Empty until the platform has named it.", max_length=1000),
                ),
                ("resource_link_id", models.CharField(blank=True, max_length=255)),
                (
                    "terms",
                    models.JSONField(help_text="The full mark and the due time that the platform was last given."),
                ),
                ("fault", models.TextField(blank=True)),
                ("retry_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "assignment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="courses.assignment"
                    ),
                ),
                (
                    "link",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="columns", to="lti.link"
                    ),
                ),
            ],
            options={
                "ordering": ["assignment", "pk"],
            },
        ),
        migrations.CreateModel(
            name="Platform",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("issuer", models.CharField(max_length=255)),
                ("client_id", models.CharField(max_length=255)),
                ("login_url", models.CharField(max_length=1000)),
                ("oauth_url", models.CharField(help_text="It gives access tokens.", max_length=1000)),
                ("keys_url", models.CharField(max_length=1000)),
                (
                    "audience",
                    models.CharField(
                        blank=True, help_text="Of a request for a token, if not `oauth_url`.", max_length=255
                    ),
                ),
                ("deployments", models.JSONField(default=list)),
                ("hosts", models.JSONField(default=list, help_text="The origins that the portal may call for it.")),
                ("is_on", models.BooleanField(default=True)),
                (
                    "refused_deployment",
                    models.CharField(blank=True, help_text="Of the last signed launch refused.", max_length=255),
                ),
            ],
            options={
                "ordering": ["name", "pk"],
                "constraints": [
                    models.UniqueConstraint(fields=("issuer", "client_id"), name="one_platform_per_client")
                ],
            },
        ),
        migrations.AddField(
            model_name="link",
            name="platform",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="links", to="lti.platform"
            ),
        ),
        migrations.CreateModel(
            name="Launch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("nonce", models.CharField(max_length=64, unique=True)),
                (
                    "digest",
                    models.CharField(help_text="Of the ticket that its browser was given.", max_length=64, unique=True),
                ),
                ("message", models.JSONField(help_text="Null once the launch is over.", null=True)),
                (
                    "relay",
                    models.CharField(
                        blank=True, help_text="What the frame that opened its window asks for.", max_length=64
                    ),
                ),
                ("may_sign_in", models.BooleanField(default=True)),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "platform",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="lti.platform"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sub", models.CharField(max_length=255)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="lti_identities",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "platform",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="identities", to="lti.platform"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RegistrationLink",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("name", models.CharField(max_length=100)),
                ("hosts", models.JSONField(help_text="The origins that the platform may have.")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "maker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="SentMark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "sub",
                    models.CharField(
                        blank=True, help_text="Empty while it is not known who they are there.", max_length=255
                    ),
                ),
                ("score", models.JSONField(help_text="Null if the mark is taken back.", null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[("waiting", "Waiting"), ("sent", "Sent"), ("refused", "Refused")],
                        default="waiting",
                        max_length=16,
                    ),
                ),
                (
                    "was_tried",
                    models.BooleanField(default=False, help_text="The platform may have a mark, whatever it answered."),
                ),
                ("failures", models.PositiveIntegerField(default=0)),
                ("fault", models.TextField(blank=True)),
                ("retry_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "column",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="marks", to="lti.column"
                    ),
                ),
                (
                    "member",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="sent_marks", to="courses.member"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Enrolment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sub", models.CharField(max_length=255)),
                (
                    "is_from_platform",
                    models.BooleanField(default=False, help_text="Only such a member is dropped with the roster."),
                ),
                ("missing_since", models.DateTimeField(null=True)),
                (
                    "was_dropped",
                    models.BooleanField(default=False, help_text="With the roster, so they may come back with it."),
                ),
                (
                    "member",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lti_enrolments", to="courses.member"
                    ),
                ),
                (
                    "link",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="enrolments", to="lti.link"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("link", "sub"), name="one_member_per_sub"),
                    models.UniqueConstraint(fields=("member",), name="one_sub_per_member"),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="column",
            constraint=models.UniqueConstraint(fields=("link", "assignment", "url"), name="one_column_per_address"),
        ),
        migrations.AddConstraint(
            model_name="link",
            constraint=models.UniqueConstraint(
                fields=("platform", "deployment", "context_id"), name="one_link_per_context"
            ),
        ),
        migrations.AddConstraint(
            model_name="identity",
            constraint=models.UniqueConstraint(fields=("platform", "sub"), name="one_person_per_sub"),
        ),
        migrations.AddConstraint(
            model_name="identity",
            constraint=models.UniqueConstraint(fields=("platform", "user"), name="one_sub_per_person"),
        ),
        migrations.AddConstraint(
            model_name="sentmark",
            constraint=models.UniqueConstraint(fields=("column", "member", "sub"), name="one_sent_mark_per_student"),
        ),
    ]
