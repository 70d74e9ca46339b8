"""The columns of the tables of the OMOP Common Data Model 5.4 that we write, in the standard's order."""

_COLUMNS = {
    "person": """
        person_id gender_concept_id year_of_birth month_of_birth day_of_birth birth_datetime race_concept_id
        ethnicity_concept_id location_id provider_id care_site_id person_source_value gender_source_value
        gender_source_concept_id race_source_value race_source_concept_id ethnicity_source_value
        ethnicity_source_concept_id
    """,
    "observation_period": """
        observation_period_id person_id observation_period_start_date observation_period_end_date
        period_type_concept_id
    """,
    "visit_occurrence": """
        visit_occurrence_id person_id visit_concept_id visit_start_date visit_start_datetime visit_end_date
        visit_end_datetime visit_type_concept_id provider_id care_site_id visit_source_value
        visit_source_concept_id admitted_from_concept_id admitted_from_source_value discharged_to_concept_id
        discharged_to_source_value preceding_visit_occurrence_id
    """,
    "visit_detail": """
        visit_detail_id person_id visit_detail_concept_id visit_detail_start_date
        visit_detail_start_datetime visit_detail_end_date visit_detail_end_datetime
        visit_detail_type_concept_id provider_id care_site_id visit_detail_source_value
        visit_detail_source_concept_id admitted_from_concept_id admitted_from_source_value
        discharged_to_source_value discharged_to_concept_id preceding_visit_detail_id parent_visit_detail_id
        visit_occurrence_id
    """,
    "care_site": """
        care_site_id care_site_name place_of_service_concept_id location_id care_site_source_value
        place_of_service_source_value
    """,
    "death": """
        person_id death_date death_datetime death_type_concept_id cause_concept_id cause_source_value
        cause_source_concept_id
    """,
    "cost": """
        cost_id cost_event_id cost_domain_id cost_type_concept_id currency_concept_id total_charge
        total_cost total_paid paid_by_payer paid_by_patient paid_patient_copay paid_patient_coinsurance
        paid_patient_deductible paid_by_primary paid_ingredient_cost paid_dispensing_fee
        payer_plan_period_id amount_allowed revenue_code_concept_id revenue_code_source_value drg_concept_id
        drg_source_value
    """,
    "condition_occurrence": """
        condition_occurrence_id person_id condition_concept_id condition_start_date condition_start_datetime
        condition_end_date condition_end_datetime condition_type_concept_id condition_status_concept_id
        stop_reason provider_id visit_occurrence_id visit_detail_id condition_source_value
        condition_source_concept_id condition_status_source_value
    """,
    "measurement": """
        measurement_id person_id measurement_concept_id measurement_date measurement_datetime
        measurement_time measurement_type_concept_id operator_concept_id value_as_number value_as_concept_id
        unit_concept_id range_low range_high provider_id visit_occurrence_id visit_detail_id
        measurement_source_value measurement_source_concept_id unit_source_value unit_source_concept_id
        value_source_value measurement_event_id meas_event_field_concept_id
    """,
    "observation": """
        observation_id person_id observation_concept_id observation_date observation_datetime
        observation_type_concept_id value_as_number value_as_string value_as_concept_id qualifier_concept_id
        unit_concept_id provider_id visit_occurrence_id visit_detail_id observation_source_value
        observation_source_concept_id unit_source_value qualifier_source_value value_source_value
        observation_event_id obs_event_field_concept_id
    """,
    "concept": """
        concept_id concept_name domain_id vocabulary_id concept_class_id standard_concept concept_code
        valid_start_date valid_end_date invalid_reason
    """,
    "vocabulary": """
        vocabulary_id vocabulary_name vocabulary_reference vocabulary_version vocabulary_concept_id
    """,
    "domain": """
        domain_id domain_name domain_concept_id
    """,
    "concept_class": """
        concept_class_id concept_class_name concept_class_concept_id
    """,
    "cdm_source": """
        cdm_source_name cdm_source_abbreviation cdm_holder source_description source_documentation_reference
        cdm_etl_reference source_release_date cdm_release_date cdm_version cdm_version_concept_id
        vocabulary_version
    """,
}
COLUMNS = {table: names.split() for table, names in _COLUMNS.items()}
