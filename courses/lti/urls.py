from django.urls import path

from courses.lti.views import admin, arriving, course, protocol

course_patterns = [path("lti/", course.page, name="lti")]
app_name = "lti"
urlpatterns = [
    path("jwks", protocol.jwks, name="jwks"),
    path("login", protocol.login, name="login"),
    path("launch", protocol.launch, name="launch"),
    path("relay/<slug:secret>", protocol.relay, name="relay"),
    path("register/<slug:secret>", protocol.register, name="register"),
    path("arrive/<slug:secret>/", arriving.arrive, name="arrive"),
    path("disconnect/", arriving.disconnect, name="disconnect"),
    path("platforms/", admin.index, name="platforms"),
    path("platforms/<int:platform_id>/", admin.detail, name="platform"),
]
