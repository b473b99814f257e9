#include "proto/model/class_speed.h"

#include <math.h>

#include "proto/util/speed.h"

void class_speed_add_figure(cJSON *figures, const char *probe, const struct class_speed *class)
{
    cJSON *figure = json_add_object(figures, NULL);
    json_add_textf(figure, "table", "%s_classes", probe);
    json_add_text(figure, "test", class->test);
    json_add_text(figure, "build", class->build);
    json_add_text(figure, "setup", class->setup);
    speed_add_rounded(figure, "speed", class->speed);
    speed_add_rounded(figure, "spread", class->spread);
    json_add_integer(figure, "count", class->count);
}

bool class_speed_from_figure(const cJSON *figure, struct class_speed *class)
{
    *class = (struct class_speed){
        .test = (char *)json_text(figure, "test", NULL),
        .build = (char *)json_text(figure, "build", NULL),
        .setup = (char *)json_text(figure, "setup", ""),
        .speed = json_number(figure, "speed", 0),
        .spread = fmin(fmax(json_number(figure, "spread", 0), 0), 1),
        .count = json_int(figure, "count", 0),
    };
    return class->test && class->build && isnormal(class->speed) && class->speed > 0 &&
           class->count > 0;
}
